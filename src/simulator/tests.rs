//! Seeded runs. `WALGUARD_SEEDS` is one seed, or a range such as `0..100000`.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::steps::{Event, POLICY};
use super::world::World;

const SEEDS: Range<u64> = 0..1000;
const STEPS: usize = 25;

/// Tells `note` of each event, and then of how it has left the world.
fn run(seed: u64, mut note: impl FnMut(&dyn Fn() -> String)) {
    // The guard's own ids come from this one.
    fastrand::seed(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let hosts = [1, 1, 1, 1, 1, 2, 2, 3][random.usize(..8)];
    let mut world = World::new(hosts, POLICY);
    for _ in 0..STEPS {
        let event = Event::choose(&mut random, hosts);
        note(&|| format!("{event:?}"));
        let result = world.apply(event);
        let scratch = world.disk.dir.to_string_lossy();
        note(&|| {
            format!("    {result:?} at {:?}\n{}", world.now(), world.survey)
                .replace(&*scratch, "DIR")
        });
    }
    world.finish();
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("WALGUARD_SEEDS") else { return SEEDS };
    let number = |text: &str| text.parse().expect("WALGUARD_SEEDS is a seed or a range of them");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_promise_holds_whatever_happens() {
    let (seeds, failed) = (seeds(), Mutex::new(Vec::new()));
    if seeds.end - seeds.start == 1 {
        let _ = env_logger::builder()
            .format_timestamp(None)
            .filter_level(log::LevelFilter::Info)
            .is_test(true)
            .try_init();
        return run(seeds.start, |line| println!("{}", line()));
    }
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed))
        {
            if catch_unwind(AssertUnwindSafe(|| run(seed, |_| {}))).is_err() {
                println!("To replay that: WALGUARD_SEEDS={seed} cargo test --lib every_promise");
                failed.lock().push(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..=cores).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds have failed");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| {
            let mut lines = Vec::new();
            run(seed, |line| lines.push(line()));
            lines
        });
        first
            .iter()
            .zip(&second)
            .for_each(|(first, second)| assert_eq!(first, second, "seed {seed}"));
    }
}
