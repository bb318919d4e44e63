#!/bin/bash
# For the benchmarks to source: runs a server and a client, each on a core of its own.
# The caller sets `softverbs` to the launcher.

export LC_ALL=C
rounds=${ROUNDS:-5} seconds=60 port=18600

# The first two cores that this process may use, as limits.c chooses them.
mapfile -t cores < <(awk '/^Cpus_allowed_list/ {
  ranges = split($2, range, ",")
  for (i = 1; i <= ranges; i++) {
    ends = split(range[i], end, "-")
    for (core = end[1]; core <= end[ends]; core++) print core
  }
}' /proc/self/status)
((${#cores[@]} >= 2)) || { echo 'bench: needs two cores' >&2 && exit 1; }
server_core=${cores[0]} client_core=${cores[1]}

samples=$(mktemp -d)
trap 'rm -rf "$samples"' EXIT

# Prints the output of the client, which is COMMAND with the server's address added.
pair() { # COMMAND...
  timeout "$seconds" taskset -c "$server_core" "$@" -p "$port" >/dev/null 2>&1 &
  local server=$!
  until [[ $(ss -Hltn "sport = $port") ]]; do
    kill -0 "$server" || return
    sleep 0.05
  done
  timeout "$seconds" taskset -c "$client_core" "$@" -p "$port" 127.0.0.1 2>&1 || { kill "$server" && return 1; }
  wait "$server"
}

# Adds a sample to each series, from the line of standard input that the awk PATTERN picks.
record() { # PATTERN SERIES=AWK_EXPRESSION...
  local output series
  output=$(cat)
  for series in "${@:2}"; do
    awk "$1 { print ${series#*=} }" <<<"$output" | grep . >>"$samples/${series%%=*}" ||
      { printf '%s\nbench: no result for %s\n' "$output" "${series%%=*}" >&2 && return 1; }
  done
}

# The columns of the two programs. Both print "MB" for 2^20 bytes, and our GB is 10^9 bytes.
# shellcheck disable=SC2016,SC2034 # For awk, in the scripts that source this one.
declare -A perftest=([median]='$5' [p99]='$8' [rate]='$5' [bandwidth]='$4 * 1048576 / 1e9') \
  ucx=([median]='$3' [mean]='$5' [rate]='$9 / 1e6' [bandwidth]='$7 * 1048576 / 1e9')

# Both sides have the fault rule in `rule`, if that is set.
perftest() { # 'COMMAND' SERIES=AWK_EXPRESSION...
  local command options=(--fabric "bench-$$" ${rule:+--fault "$rule"})
  read -ra command <<<"$1"
  port=$((port + 1))
  # shellcheck disable=SC2016 # For awk.
  pair "${softverbs:?}" run "${options[@]}" -- "${command[@]}" -F | record '$1 ~ /^[0-9]+$/' "${@:2}"
}

ucx() { # TEST SIZE ITERATIONS SERIES=AWK_EXPRESSION...
  port=$((port + 1))
  # shellcheck disable=SC2016 # For awk.
  UCX_TLS=posix,cma,self pair ucx_perftest -t "$1" -s "$2" -n "$3" -w 100 | record '$1 == "Final:"' "${@:4}"
}

# One of UCX's transports by itself, on the mlx5 adapter. With `alone`, one process on both cores sends
# to itself, which leaves the adapter's thread a core of its own.
uct() { # pair|alone TRANSPORT ITERATIONS SERIES=AWK_EXPRESSION...
  local command=("$softverbs" run --fabric "bench-$$-mlx5" --adapter mlx5 --
    ucx_perftest -t am_lat -x "$2" -d mlx5_0:1 -s 8 -n "$3" -w 100)
  port=$((port + 1))
  # shellcheck disable=SC2016 # For awk.
  if [[ $1 == alone ]]; then timeout "$seconds" "${command[@]}" -l; else pair "${command[@]}"; fi |
    record '$1 == "Final:"' "${@:4}"
}

# Each line of standard input is a series and a sample.
record_named() {
  local name sample
  while read -r name sample _; do echo "$sample" >>"$samples/$name"; done
}

each_round() { # FUNCTION
  local round
  for ((round = 1; round <= rounds; round++)); do
    echo "round $round of $rounds" >&2
    "$1"
  done
}

middle() { sort -g | awk '{ sorted[NR] = $0 } END { print sorted[int((NR + 1) / 2)] }'; }
median() { middle <"$samples/$1"; }
