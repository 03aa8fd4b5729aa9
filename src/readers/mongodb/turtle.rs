//! `WiredTiger.turtle`: lines of keys and values, which lead to the last checkpoint.

/// The number of the log that the checkpoint began in. A new database has none yet.
pub fn checkpoint_log(turtle: &[u8]) -> Option<u64> {
    let mut lines = str::from_utf8(turtle).ok()?.lines();
    lines.find(|key| *key == "file:WiredTiger.wt")?;
    let (position, _) = lines.next()?.split_once("checkpoint_lsn=(")?.1.split_once(')')?;
    position.split_once(',')?.0.parse().ok()
}
