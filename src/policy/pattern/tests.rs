use super::*;

fn captured(pattern: &str, path: &str, shown: &str) -> Option<String> {
    let [pattern, shown] = [pattern, shown].map(|text| Pattern::parse(text).unwrap());
    Some(shown.show(&pattern.captures(Path::new(path))?))
}

#[test]
fn globs_agree_with_globset() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut join = |words: &[&str]| {
        let names: Vec<_> =
            (0..random.usize(1..5)).map(|_| words[random.usize(..words.len())]).collect();
        names.join("/")
    };
    let mut matches = 0;
    for _ in 0..400 {
        let text = join(&["a", "*", "**", "a*", "*b", "*a*b", "?", "[ab]*", "{a,ab}", ".*", "?*?"]);
        let ours = Pattern::parse(&text).unwrap();
        let theirs = globset::GlobBuilder::new(&text).literal_separator(true).build().unwrap();
        let theirs = theirs.compile_matcher();
        for _ in 0..50 {
            let path = join(&["a", "b", "ab", "aab", ".a", "bab"]);
            assert_eq!(ours.matches(Path::new(&path)), theirs.is_match(&path), "{text} on {path}");
            matches += usize::from(theirs.is_match(&path));
        }
    }
    assert!(matches > 1000, "only {matches} of the cases match");
}

#[test]
fn a_capture_is_greedy_and_stays_in_one_component() {
    assert_eq!(captured("wal/<a>.<b>", "wal/x.y.z", "<a>=<b>").unwrap(), "x.y=z");
    assert_eq!(captured("**/<dir>/x/**", "a/b/x/c/d", "<dir>").unwrap(), "b");
    assert_eq!(captured("wal/<a>", "wal/x/y", "<a>"), None);
    assert_eq!(captured("<a>.log", ".log", "<a>"), None);
}

#[test]
fn a_captured_name_is_never_read_as_a_glob() {
    let segment = Pattern::parse("wal/<s>").unwrap();
    let captures = segment.captures(Path::new("wal/*")).unwrap();
    let marker = Pattern::parse("outbox/<s>.todo").unwrap().bind(&captures);
    assert!(marker.matches(Path::new("outbox/*.todo")));
    assert!(!marker.matches(Path::new("outbox/1.todo")));
}

#[test]
fn many_wildcards_do_not_take_exponential_time() {
    let stars = Pattern::parse(&format!("b{}", "*a".repeat(40))).unwrap();
    assert!(!stars.matches(Path::new(&"a".repeat(255))));
    let depths = Pattern::parse(&format!("b{}", "/**/a".repeat(40))).unwrap();
    assert!(!depths.matches(Path::new(&["a"; 200].join("/"))));
}

#[test]
fn a_question_mark_is_one_character_or_one_stray_byte() {
    let pattern = Pattern::parse("x?").unwrap();
    assert!(pattern.matches(Path::new("xé")));
    assert!(pattern.matches(Path::new(OsStr::from_bytes(b"x\xff"))));
}
