#!/bin/bash
# What the stories about a created fabric share: its topology, and ways to start and to wait for programs.
#
# A script reads it with `source`, and has the path of softverbs as its first argument.
# shellcheck disable=SC2034 # The stories use the process ids.

softverbs=$1
export PATH=$PATH:/usr/sbin OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
started=()

finish() {
  local status=$?
  kill -KILL "${started[@]}" 2>/dev/null || true
  wait 2>/dev/null
  "$softverbs" fabric destroy lab 2>/dev/null || true
  ((status == 0)) || tail -n 30 ./*.log
}
trap finish EXIT

fail() {
  echo "lines ${BASH_LINENO[*]}: $*" >&2
  exit 1
}

# Two leaves with two hosts each, under two spines. h4 has a second port, on the other leaf.
describe_lab() {
  cat <<'END'
Switch 8 "leaf1"
[1] "h1"[1]
[2] "h2"[1]
[3] "spine1"[1]
[4] "spine2"[1]
[5] "h4"[2]

Switch 8 "leaf2"
[1] "h3"[1]
[2] "h4"[1]
[3] "spine1"[2]
[4] "spine2"[2]

Switch 8 "spine1"
[1] "leaf1"[3]
[2] "leaf2"[3]

Switch 8 "spine2"
[1] "leaf1"[4]
[2] "leaf2"[4]

Hca 1 "h1"
[1] "leaf1"[1]

Hca 1 "h2"
[1] "leaf1"[2]

Hca 1 "h3"
[1] "leaf2"[1]

Hca 2 "h4"
[1] "leaf2"[2]
[2] "leaf1"[5]
END
}

create() {
  describe_lab >lab.net
  "$softverbs" fabric create lab --topology lab.net "$@"
}

on() { "$softverbs" run --fabric lab --host "$1" -- "${@:2}"; }
link() { "$softverbs" fabric link lab "$@"; }

# Starts a command on a host, with its output in NAME.log.
start() {
  "$softverbs" run --fabric lab --host "$2" -- "${@:3}" >"$1.log" 2>&1 &
  started+=($!)
}

eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "never came true: $*"
    sleep 0.05
  done
}

# Whether a command, whatever its status, prints a line that matches.
prints() {
  "${@:2}" >output.log 2>&1 || true
  grep -qE -- "$1" output.log
}
expect() { prints "$@" || fail "no line matches $1 in the output of ${*:2}"; }

lid_of() { on h2 ibnetdiscover -p | awk -v name="'$1'" '$0 ~ "\\( " name { lid = $2 } END { print lid }'; }
sent() { on h2 perfquery -x "$1" "$2" | sed -n 's/^PortXmitData:\.*//p'; }
# Whether the port has sent 4 MB more than it had, which MADs alone never come to.
is_busy() { (($(sent "$1" "$2") > $3 + 1000000)); }
gets_busy() { eventually is_busy "$1" "$2" "$(sent "$1" "$2")"; }
listens() { [[ $(ss -Hltn "sport = $1") ]]; }
has_ended() { ! kill -0 "$1" 2>/dev/null; }

start_opensm() {
  # No sweeps by the clock, so that only traps can make it reroute.
  start opensm h2 opensm --log_file "$PWD/osm.log" -d 2 --sweep 0 "$@"
  opensm=$!
  eventually grep -qs 'SUBNET UP' osm.log
}

# With the distribution's settings, but its files here, and a sweep of the counters every second.
# The service lease is short too. On a busy machine opa-fm may register its performance administrator
# as not yet running, and it corrects that only when it renews the lease.
# Any arguments are for sed, to change more.
# shellcheck disable=SC2120 # Most stories give none.
start_opafm() {
  sed -e "s|<SyslogFacility>|<LogFile>$PWD/fm.log</LogFile>&|; s|/var/lib/opa-fm|$PWD|" \
    -e 's|<SweepInterval>10<|<SweepInterval>1<|; s|<ImageUpdateInterval>5<|<ImageUpdateInterval>0<|' \
    -e 's|<ServiceLease>60<|<ServiceLease>10<|' "$@" /etc/opa-fm/opafm.xml >opafm.xml
  start opafm h2 /usr/lib/opa-fm/runtime/sm -e sm_0 -X "$PWD/opafm.xml"
  opafm=$!
  eventually grep -qs 'Fabric Summary' fm.log
}

# A stream from h1 to h3 that lasts until it fails: the TCP port, then the client's options.
start_stream() {
  start "server-$1" h3 ib_write_bw -F -p "$1" --run_infinitely
  eventually listens "$1"
  start "client-$1" h1 ib_write_bw -F -p "$1" --run_infinitely "${@:2}" 127.0.0.1
  client=$!
}
