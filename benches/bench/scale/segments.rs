//! Deletes in one large directory, under a rule that has to search that directory.

use std::fs;

use super::SMALL;
use crate::figures::{count, median, p99, row, table, time};
use crate::guard::Guard;
use crate::mounts::Mount;
use crate::populate::segment;
use crate::{Bench, Result, run};

const DELETES: usize = 500;
const POLICY: &str = "
[[lease]]
name = 'unshipped'
covers = 'wal/<segment>'
while_exists = 'wal/<segment>.*.todo'
";

pub fn measure(bench: &Bench, segments: usize) -> Result<()> {
    table(
        "Deletes in one directory under `while_exists = \"wal/<segment>.*.todo\"`, each with its lookup.",
        &["Segments", "Deletes", "The first", "Median", "p99", "Listings of the directory"],
    );
    let disk = Mount::disk(bench, "segments", segments)?;
    for (name, segments) in [("small", SMALL), ("large", segments)] {
        let dir = disk.dir.join(name);
        let path = |number| dir.join("wal").join(segment(number));
        fs::create_dir_all(dir.join("wal"))?;
        (0..segments).try_for_each(|number| fs::write(path(number), []))?;
        run::flush(&dir)?;
        let guard = Guard::mount(bench, &dir, POLICY, &[])?;
        let delete = |number| {
            run::go_on()?;
            Ok(run::time(|| fs::remove_file(path(number)))?)
        };
        let times = (0..DELETES.min(segments)).map(delete).collect::<Result<Vec<_>>>()?;
        row(&[
            count(segments),
            count(times.len()),
            time(times[0]),
            time(median(&times)),
            time(p99(&times)),
            count(guard.status()?.large_listings),
        ]);
    }
    Ok(())
}
