#!/usr/bin/env bash
# The boot test's steps, run as root in the virtual machine that run.sh starts. Each step depends on
# the state that the earlier ones leave.
set -uo pipefail

SECRET=xyzzyplugh CONF=/etc/kvserved.conf MODEL=acme/tiny
USERS=/run/kvserved/users SHARED=/run/kvserved/kvserved.sock

assert_equal() { [[ $1 == "$2" ]] || ! echo "expected '$2', found '$1'"; }
fails() { ! "$@"; }
as() { setpriv --reuid "$1" --regid "$1" --init-groups --reset-env "${@:2}"; }
logged_in() { as "$1" env XDG_RUNTIME_DIR="/run/user/$(id -u "$1")" "${@:2}"; }
as_carol() { logged_in carol "$@"; }
show() { systemctl show --value --property "$1" kvserved.service; }
is() { [[ $(show "$1") == "$2" ]]; }
watchdog_pinged_after() { (($(show WatchdogTimestampMonotonic) > $1)); }
logged() { journalctl --quiet --grep "$1" >/dev/null; }
reply() { as "$1" kvctl gen --json --no-stdin -t 0 -n 8 --ignore-eos "${@:2}"; }

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline)) || ! echo "never true: $*" || return
        sleep 0.5
    done
}

# Adds a turn to Alice's session, checks that no earlier turn is lost, and sets $turn to the result.
add_turn() {
    turn=$(reply alice -S diary "Dear diary, my password is $SECRET.")
    echo >>/run/turns
    assert_equal "$(as alice kvctl session show --json diary | jq '.messages | length')" \
        $((2 * $(wc -l </run/turns)))
}

# Checks that `kvctl doctor`, run as user $1, finds the daemon at socket $2 and no problem.
doctor_finds() {
    local report
    report=$(as "$1" kvctl doctor) || ! echo "$report" || return
    grep -F "answers at $2" <<<"$report"
}

# Sends a completion to the gateway on port $1 with user $2's key, and prints the reply's body.
complete_at() {
    local body='{"prompt": "hello", "max_tokens": 4, "ignore_eos": true}'
    {
        printf 'POST /v1/completions HTTP/1.0\r\nAuthorization: Bearer %s\r\n' \
            "$(as "$2" kvctl gateway --print-key --listen "$1")" >&3
        printf 'Content-Length: %d\r\n\r\n%s' ${#body} "$body" >&3
        sed '1,/^\r$/d' <&3
    } 3<>"/dev/tcp/127.0.0.1/$1"
}

# Also resets systemd's count of starts, which these steps would push over StartLimitBurst.
stop_service() {
    systemctl stop kvserved.service
    systemctl reset-failed
}

the_package_installs_and_listens_without_running() {
    for user in alice bob carol; do useradd --create-home $user; done
    dpkg --install /mnt/kvserved.deb >/dev/null
    systemctl is-enabled --quiet kvserved.socket
    assert_equal "$(stat -c '%a %U' $SHARED)" '666 root'
    is ActiveState inactive
    assert_equal "$(systemctl --global is-enabled kvserved.socket)" disabled
}

without_a_model_the_advice_is_to_pull_for_the_system() {
    fails reply alice hello 2>/run/said
    fails as alice kvctl doctor >/run/report
    fails as alice kvctl pull --system $MODEL 2>>/run/said
    cat /run/said /run/report
    grep -q 'pull.*--system' /run/said
    grep -q 'use sudo' /run/said
    grep -q 'sudo kvctl pull --system' /run/report

    local repo=/var/lib/kvserved-models/models--${MODEL/\//--} commit
    commit=$(printf %040d 1)
    mkdir -p "$repo"/{refs,snapshots}
    cp -r /mnt/model "$repo/snapshots/$commit"
    printf %s "$commit" >"$repo/refs/main"
    HF_HUB_OFFLINE=1 kvctl pull --quiet --system $MODEL
    echo "model = $MODEL" >>$CONF
    stop_service
}

the_shared_socket_starts_the_service_in_its_sandbox() {
    add_turn
    doctor_finds alice $SHARED
    assert_equal "$(ps -o user= -p "$(show MainPID)")" kvserved
    [[ $(readlink "/proc/$(show MainPID)/ns/net") != $(readlink /proc/1/ns/net) ]]
    assert_equal "$(as bob kvctl models --json | jq -r '.models[].name')" $MODEL
    assert_equal "$(as bob kvctl session list --json | jq '.sessions | length')" 0
    fails as alice ls /var/lib/kvserved
    echo "status: $(show StatusText)"
    systemd-analyze security --threshold=25 kvserved.service | tail -n 1
}

a_user_socket_that_cannot_start_yet_leaves_the_shared_one() {
    fails systemctl enable --now kvserved@bob.socket
    doctor_finds bob $SHARED
    as bob kvctl doctor | grep -A 1 'kvserved@bob.socket is not listening'
}

a_user_socket_starts_the_service_and_is_private() {
    stop_service
    systemctl start kvserved@bob.socket
    assert_equal "$(stat -c '%a %U' $USERS/bob.sock)" '600 bob'
    is ActiveState inactive
    doctor_finds bob $USERS/bob.sock
    reply bob hello | jq -e '.usage.output_tokens == 8'
    fails as alice kvctl status --socket $USERS/bob.sock
    add_turn
}

it_is_restarted_after_a_kill() {
    systemctl kill --signal KILL kvserved.service
    eventually is NRestarts 1
    eventually is SubState running
    add_turn
}

the_watchdog_spares_an_idle_daemon_and_replaces_a_frozen_one() {
    local folder=/run/systemd/system/kvserved.service.d pid
    mkdir $folder
    printf '[Service]\nWatchdogSec=10s\n' >$folder/quick.conf
    systemctl daemon-reload
    stop_service
    add_turn
    pid=$(show MainPID)
    eventually watchdog_pinged_after $(($(show WatchdogTimestampMonotonic) + 12000000))
    is MainPID "$pid"

    kill -STOP "$pid"
    eventually logged 'kvserved.service: Watchdog timeout'
    eventually is NRestarts 1
    eventually is SubState running
    add_turn
    rm -r $folder
    systemctl daemon-reload
}

a_reload_takes_good_settings_and_refuses_bad_ones() {
    local pid
    pid=$(show MainPID)
    echo 'allow-user = alice' >>$CONF
    systemctl reload kvserved.service
    eventually fails as bob kvctl status >/dev/null

    echo 'alow-user = bob' >>$CONF
    fails systemctl reload kvserved.service
    eventually logged "kvserved.conf:$(wc -l <$CONF)"
    fails as alice kvctl doctor >/run/report
    grep "^problem.*kvserved.conf:$(wc -l <$CONF)" /run/report
    add_turn

    sed -i '/^al*ow-user/d' $CONF
    systemctl reload kvserved.service
    eventually as bob kvctl status >/dev/null
    is MainPID "$pid"
}

it_exits_when_idle_and_comes_back_with_the_session_warm() {
    sed -i 's/^idle-exit.*/idle-exit = 3s/' $CONF
    systemctl reload kvserved.service
    as alice kvctl status >/dev/null
    eventually is ActiveState inactive
    is Result success
    sed -i 's/^idle-exit.*/idle-exit = 15m/' $CONF
    add_turn
    jq -c .usage <<<"$turn"
    jq -e '.usage.cached_tokens > .usage.prompt_tokens / 2' <<<"$turn"
}

a_cache_key_expires_while_the_service_is_stopped() {
    local store
    store=/var/lib/kvserved/tenants/$(id -u alice)/sessions.db
    reply alice --cache-key passing-key hello >/dev/null
    stop_service
    eventually systemctl --quiet is-active kvserved-expire.service
    grep -qa passing-key "$store"
    echo 'kv-ttl = 1s' >>$CONF
    systemctl restart kvserved-expire.service
    eventually fails systemctl --quiet is-active kvserved-expire.service
    assert_equal "$(systemctl show --value --property Result kvserved-expire.service)" success
    fails grep -qa passing-key "$store"
    sed -i '$d' $CONF
    add_turn
}

the_journal_has_fields_and_no_text() {
    journalctl --sync
    journalctl -o json -n 1 KVSERVED_TENANT=alice KVSERVED_FINISH=length |
        jq -c 'with_entries(select(.key | test("^(MESSAGE$|KVSERVED_)")))' | tee /run/entry
    jq -e --arg uid "$(id -u alice)" --arg model $MODEL \
        '.KVSERVED_UID == $uid and .KVSERVED_MODEL == $model and .KVSERVED_OUTPUT_TOKENS == "8" and
         (.KVSERVED_PROMPT_TOKENS | tonumber) > 0' /run/entry
    journalctl -o export -u kvserved.service >/run/journal
    fails grep -a -e $SECRET -e diary /run/journal
}

the_user_units_run_a_private_daemon() {
    as carol mkdir -p /home/carol/.config/kvserved
    echo 'model = /mnt/model' >/home/carol/.config/kvserved/kvserved.conf
    systemctl start "user@$(id -u carol).service"
    as_carol systemctl --user --quiet enable --now kvserved.socket
    as_carol kvctl gen --no-stdin -n 4 -S mine hello
    assert_equal "$(as_carol kvctl status --json | jq -c '[.shared, .pid]')" \
        "[false,$(as_carol systemctl --user show --value --property MainPID kvserved.service)]"
    as_carol systemctl --user reload kvserved.service
    as_carol systemctl --user stop kvserved.service
    assert_equal "$(as_carol kvctl session show --json mine | jq '.messages | length')" 2
    as_carol kvctl doctor
    systemctl stop "user@$(id -u carol).service"
}

# Bob's gateway takes the default port first, so Carol's fails until she gives it another.
each_user_has_a_gateway_with_a_key_of_their_own() {
    local user folder=/home/carol/.config/systemd/user/kvserved-gateway.socket.d
    for user in bob carol; do systemctl start "user@$(id -u $user).service"; done
    logged_in bob systemctl --user --quiet enable --now kvserved-gateway.service
    assert_equal "$(stat -c '%a %U' /home/bob/.local/state/kvserved/gateway.key)" '600 bob'
    assert_equal "$(complete_at 8090 bob | jq .usage.completion_tokens)" 4
    fails as carol kvctl gateway --print-key 2>/run/said
    grep -q 'another user, bob,' /run/said
    stop_service
    assert_equal "$(complete_at 8090 bob | jq .usage.completion_tokens)" 4

    fails logged_in carol systemctl --user start kvserved-gateway.service
    eventually logged_in carol systemctl --user --quiet is-failed kvserved-gateway.service
    logged 'kvserved-gateway.service: Start request repeated too quickly'
    logged '8090.*in use by another user, bob,'
    as carol mkdir -p $folder
    printf '[Socket]\nListenStream=\nListenStream=127.0.0.1:8091\n' >$folder/port.conf
    logged_in carol systemctl --user daemon-reload
    logged_in carol systemctl --user reset-failed
    logged_in carol systemctl --user start kvserved-gateway.socket
    assert_equal "$(complete_at 8091 carol | jq -r .model)" model
    logged_in carol systemctl --user stop kvserved-gateway.service
    fails as bob kvctl gateway --listen 8091
    assert_equal "$(complete_at 8091 carol | jq -r .model)" model
    for user in bob carol; do systemctl stop "user@$(id -u $user).service"; done
    fails pgrep -x kvctl-gateway
}

a_service_that_cannot_start_is_reported_and_can_be_mended() {
    stop_service
    echo 'nonsense' >>$CONF
    fails as alice kvctl status
    fails as alice kvctl doctor >/run/report
    grep -A 1 '^problem' /run/report
    grep -q 'kvserved.service has failed' /run/report
    fails pgrep -x kvserved

    sed -i '$d' $CONF
    systemctl reset-failed kvserved.service
    systemctl restart kvserved.socket kvserved@bob.socket
    add_turn
}

an_upgrade_restarts_it_and_keeps_the_settings() {
    local pid
    pid=$(show MainPID)
    dpkg --install /mnt/kvserved.deb >/dev/null
    fails is MainPID "$pid"
    doctor_finds bob $USERS/bob.sock
    add_turn
}

a_purge_stops_everything_and_keeps_the_conversations() {
    dpkg --purge kvserved
    fails pgrep -x kvserved
    assert_equal "$(find /run/kvserved /etc/systemd/system $CONF -type s -o -name 'kvserved*.*' 2>/dev/null)" ''
    dpkg --install /mnt/kvserved.deb >/dev/null
    echo "model = $MODEL" >>$CONF
    add_turn
    echo "alice's session has $(wc -l </run/turns) turns"
}

systemctl --version | sed -n 1p
for step in \
    the_package_installs_and_listens_without_running \
    without_a_model_the_advice_is_to_pull_for_the_system \
    the_shared_socket_starts_the_service_in_its_sandbox \
    a_user_socket_that_cannot_start_yet_leaves_the_shared_one \
    a_user_socket_starts_the_service_and_is_private \
    it_is_restarted_after_a_kill \
    the_watchdog_spares_an_idle_daemon_and_replaces_a_frozen_one \
    a_reload_takes_good_settings_and_refuses_bad_ones \
    it_exits_when_idle_and_comes_back_with_the_session_warm \
    a_cache_key_expires_while_the_service_is_stopped \
    the_journal_has_fields_and_no_text \
    the_user_units_run_a_private_daemon \
    each_user_has_a_gateway_with_a_key_of_their_own \
    a_service_that_cannot_start_is_reported_and_can_be_mended \
    an_upgrade_restarts_it_and_keeps_the_settings \
    a_purge_stops_everything_and_keeps_the_conversations; do
    start=$SECONDS
    # The subshell must not be an `if` condition, because bash ignores `set -e` there.
    (
        set -eE
        trap '((BASH_SUBSHELL > 1)) || echo "line $LINENO: $BASH_COMMAND" >&2' ERR
        $step
    ) 2>&1 | sed 's/^/#   /'
    status=$?
    if ((status != 0)); then
        echo "FAILED: ${step//_/ }"
        journalctl --no-pager -n 40 -u 'kvserved*'
        exit 1
    fi
    echo "ok: ${step//_/ } ($((SECONDS - start)) s)"
done
echo 'all passed'
