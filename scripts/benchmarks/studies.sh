# shellcheck shell=bash
# shellcheck disable=SC2030,SC2031  # TARGETS is read inside the subshells that set it.
# The version pairs that the published studies compare, scaled down for two cores. Trials alternate between the target servers.

ulimit -n "$(ulimit -Hn)"

# with_target VERSION COMMAND...: starts a server of VERSION, appends it to TARGETS, and runs COMMAND.
with_target() (
    local original_host=$PGHOST original_database=$PGDATABASE original_bin=$BIN
    need_server "$1"
    start_cluster shared_buffers=1GB max_connections=1300 shared_preload_libraries=pg_stat_statements
    sql -c 'CREATE EXTENSION pg_stat_statements'
    TARGETS="${TARGETS:+$TARGETS, }\"host=$PGHOST user=postgres dbname=postgres\""
    PGHOST=$original_host PGDATABASE=$original_database BIN=$original_bin "${@:2}"
)

# run_experiment NAME PARAMETERS
run_experiment() {
    sql -A -c 'SET client_min_messages = warning' -c "CALL bench_experiment('$1', '{${TARGETS:+\"targets\": [$TARGETS], }$2}')" -c "TABLE bench_lab.$1"
}

# compare_versions OLD_VERSION NEW_VERSION NAME PARAMETERS
compare_versions() { with_target "$1" with_target "$2" run_experiment "$3" "$4"; }

compare_versions 13 14 connection_scaling '"scale": 10, "clients": [2, 100, 1000], "seconds": 2, "repeats": 4'
compare_versions 13 14 idle_connections '"scale": 10, "idle_clients": [0, 1000], "seconds": 2, "repeats": 4'
compare_versions 13 14 bulk_load '"scale": 20, "repeats": 4'
compare_versions 15.5 15.6 txid_scaling '"clients": [2, 100, 1000], "seconds": 2, "repeats": 4'
compare_versions 10 15.6 soak '"scale": 10, "transactions": 300000'

for version in 16 17; do (create_conda_server "$version"); done
run_experiment large_objects "\"objects\": 50000, \"pg_dump\": [\"$WORK/postgresql-16/bin/pg_dump\", \"$WORK/postgresql-17/bin/pg_dump\"]"
