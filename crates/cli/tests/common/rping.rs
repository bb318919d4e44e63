//! Debian's rping, server and client, as shell commands.

/// Runs both with these further arguments, and ends as the client does. The client tries again for as
/// long as it is rejected.
pub fn pair(arguments: &str) -> String {
    pair_with("", arguments)
}

/// The same for `--strict`, which reports a client that comes first. It needs `softverbs` in `PATH`.
pub fn pair_in_order(arguments: &str) -> String {
    let listens = "softverbs status | grep -q 'listens at'";
    pair_with(&format!("while kill -0 $server && ! {listens}; do sleep 0.02; done"), arguments)
}

fn pair_with(wait: &str, arguments: &str) -> String {
    format!(
        "rping -s -a 127.0.0.1 {arguments} >server.log 2>&1 & server=$!
        {wait}
        {}
        [ $status = 0 ] || kill $server 2>/dev/null; wait; exit $status",
        client("", arguments)
    )
}

/// Leaves the client's exit status in `$status`.
pub fn client(launcher: &str, arguments: &str) -> String {
    format!(
        "while {launcher} rping -c -a 127.0.0.1 {arguments} >client.log 2>&1; status=$?
            grep -q REJECTED client.log && kill -0 $server; do sleep 0.1; done; cat client.log"
    )
}
