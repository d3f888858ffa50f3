//! The settings that rowmill gives its own transactions.

/// By default the server would keep the locks of a host that has vanished for over two hours. These are set for each
/// transaction, since a pooler shares its sessions.
pub const KEEPALIVES: [&str; 3] = [
    "SET LOCAL tcp_keepalives_idle = 5",
    "SET LOCAL tcp_keepalives_interval = 5",
    "SET LOCAL tcp_user_timeout = '15s'",
];
/// With a short wait for locks, the application never queues behind a statement of ours for long.
pub const LOCK_WAIT: &str = "250ms";
/// The session's own limit on a statement, or NULL. rowmill's is never longer.
pub const TIMEOUT_MILLIS: &str = "nullif(CAST(extract(epoch FROM CAST(pg_catalog.current_setting('statement_timeout') AS interval)) * 1000 AS int), 0)";
/// The commit that says that a run has finished must outlast a crash of the server, and so must all before it.
pub const DURABLE_COMMIT: &str =
    "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";

/// With a synchronous standby the wait stays, since it keeps rowmill from running ahead of the application's commits.
pub const QUICK_COMMIT: &str = "SELECT pg_catalog.set_config('synchronous_commit', 'off', true) \
                            WHERE pg_catalog.current_setting('synchronous_standby_names') = ''";
