/* An expert's gate, written once so that `cpu` and `cuda` give the same bits: see activation.h. */
#pragma once

/* activation(gate) * up; or, if `cap` is not 0, gpt-oss's clamped SwiGLU with `alpha`. */
INLINE vf vf_gate(enum activation activation, float cap, float alpha, vf gate, vf up)
{
    if (cap == 0)
        return vf_activate(activation, gate) * up;
    gate = vf_select(gate > cap, vf_splat(cap), gate);
    up = vf_select(up > cap, vf_splat(cap), vf_select(up < -cap, vf_splat(-cap), up));
    return vf_times_sigmoid(gate, alpha * gate) * (up + 1);
}
