/* kvctl's commands. Each gets argv from its own name on, and returns the exit status. */
#pragma once

int bench_main(int argc, char **argv);
int cache_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int gen_main(int argc, char **argv);
int map_main(int argc, char **argv);
int metrics_main(int argc, char **argv);
int models_main(int argc, char **argv);
int perplexity_main(int argc, char **argv);
int plan_main(int argc, char **argv);
int session_main(int argc, char **argv);
int status_main(int argc, char **argv);
int stop_main(int argc, char **argv);
int template_main(int argc, char **argv);
int tokenize_main(int argc, char **argv);
