use std::time::Duration;

use super::units::Amount;
use super::*;

const READERS: &[ReaderSpec] = &[ReaderSpec { name: "journal", settings: &["data_dir"] }];

fn parse(text: &str) -> Result<Policy, String> {
    let generic =
        Profile { name: "generic", text: include_str!("../../mount/profiles/generic.toml") };
    let catalog = Catalog { profiles: vec![generic], aliases: Vec::new(), readers: READERS.into() };
    let source = PolicySource::new("p.toml".as_ref(), text.into(), None);
    source.and_then(|source| source.parse(&catalog)).map_err(|error| error.to_string())
}

#[test]
fn a_bad_policy_is_told_its_line_its_cause_and_the_nearest_spelling() {
    let rule = "[[lease]]\nname = 'a'\ncovers = 'wal/<segment>'\n";
    let cluster = "[cluster]\netcd = 'http://etcd:2379'\n";
    let cases = [
        ("\nmdoe = 'observe'".into(), "p.toml:2: unknown key `mdoe`; did you mean `mode`?"),
        ("mode = 'observer'".into(), "p.toml:1: unknown value `observer`; did you mean `observe`?"),
        (
            "profile = 'genric'".into(),
            "p.toml:1: unknown profile `genric`; did you mean `generic`?",
        ),
        ("[quarantine]\nmode = 'observe'".into(), "p.toml:2: `mode` must stand above"),
        ("[quarantine]\nkeep_routine = 'soon'".into(), "p.toml:2: bad duration `soon`"),
        ("[quarantine]\nkeep_routine = 3600".into(), "it needs a unit"),
        ("[quarantine]\nkeep_routine = '-1h'".into(), "it is negative"),
        ("[quarantine]\nkeep_unsafe = '1M'".into(), "minutes or months"),
        ("[quarantine]\nmax_size = '20 gigs'".into(), "p.toml:2: bad size `20 gigs`"),
        ("[quarantine]\nmax_size = '1,5GB'".into(), "bad size"),
        ("[quarantine]\nmin_free = '120%'".into(), "p.toml:2: bad share"),
        (
            "[quarantine]\nignore = ['/tmp/*']".into(),
            "p.toml:2: bad pattern `/tmp/*`: it is absolute",
        ),
        ("on_alarm = 'mail root'".into(), "write it as a list"),
        (
            "[reader.journal]\ndatadir = '/x'".into(),
            "p.toml:2: unknown key `datadir`; did you mean `data_dir`?",
        ),
        (format!("{rule}while_exists = '../x'"), "p.toml:4: bad pattern `../x`: `..` leaves"),
        (format!("{rule}moves_to = 'done/<segmnet>'"), "p.toml:4: <segmnet> is not bound"),
        (format!("{rule}while_exists = '<segmnet>'"), "did you mean `segment`?"),
        (
            format!("{rule}while_exist = 'x'"),
            "p.toml:4: unknown key `while_exist`; did you mean `while_exists`?",
        ),
        (format!("{rule}needed_by = 'jornal'"), "did you mean `journal`?"),
        (format!("{rule}on = ['unlink', 'truncat']"), "p.toml:4: unknown call `truncat`; did you"),
        (format!("{rule}expected_by = 'rm'\non_delete = 'deny'"), "both expected and denied"),
        (format!("{rule}on = []"), "p.toml:4: `on` names no call"),
        (format!("{rule}on = 'rmdir'"), "add `type = \"dir\"`"),
        (format!("{rule}on = 'unlink'\ntype = 'dir'"), "removed by `rmdir`"),
        (format!("{rule}replaced_from = '<other>'"), "p.toml:4: <other> is not bound"),
        (format!("{rule}expected_by = '/bin/rm'"), "did you mean `rm`?"),
        (format!("{rule}ttl = '1h'"), "p.toml:4: `ttl` goes with"),
        (format!("{rule}{rule}"), "p.toml:5: an earlier rule"),
        (rule.replace("[[lease]]", "[lease]"), "double brackets"),
        ("[cluster]\netcd = 'etcd:2379'".into(), "p.toml:2: write each address of etcd"),
        ("[cluster]\netcd = 'http://a:2379,http://b:2379'".into(), "a string of its own"),
        ("[cluster]\netcd = []".into(), "1 to 16 addresses"),
        (format!("{cluster}hots = 'a'"), "p.toml:3: unknown key `hots`; did you mean `host`?"),
        (format!("{cluster}host = '../a'"), "p.toml:3: a host's name is"),
        (format!("{cluster}user = 'a'"), "p.toml:3: `user` needs `password_file` too"),
        (format!("{cluster}ca = '/ca.pem'"), "must begin with https"),
        (format!("{cluster}lost_after = '1s'"), "p.toml:3: `lost_after` must be at least 3s"),
        (rule.repeat(1001), "limited to 1000 rules"),
        ("#".repeat(2 << 20), "limited to 1 MiB"),
    ];
    for (text, expected) in cases {
        let message = parse(&text).unwrap_err();
        assert!(message.contains(expected), "wanted {expected:?} in {message:?}");
    }
}

#[test]
fn a_policy_is_read_as_meant_however_it_was_typed() {
    let text = "\u{feff}[quarantine]\r\nmax_size = '20 gb'\r\nmin_free = '20G'\r\n\
                keep_routine = '90 min'\r\nkeep_unsafe = '1h30m'\r\n";
    let retention = parse(text).unwrap().quarantine;
    assert_eq!([retention.max_size, retention.min_free], [Amount::Bytes(20_000_000_000); 2]);
    assert_eq!([retention.keep_routine, retention.keep_unsafe], [Duration::from_secs(5400); 2]);
    assert_eq!(units::parse_duration("2 Weeks"), Ok(Duration::from_secs(14 * 86_400)));
    assert_eq!(units::parse_duration("1.5d"), Ok(Duration::from_secs(36 * 3600)));
    assert_eq!(Amount::parse("2.5 %"), Ok(Amount::Percent(2.5)));
}

#[test]
fn a_rule_with_the_name_of_a_profiles_rule_replaces_it() {
    let policy = parse("[[lease]]\nname = 'while_open'\ncovers = '*.log'").unwrap();
    let names: Vec<_> = policy.rules.iter().map(|rule| rule.name.as_str()).collect();
    assert_eq!(names, ["while_open", "after_crash"]);
    assert!(policy.rules[0].captures("a.tmp".as_ref(), false).is_none());
}

#[test]
fn a_rule_is_for_files_or_for_directories() {
    for (word, for_dirs) in [("file", false), ("dir", true)] {
        let policy = parse(&format!("[[lease]]\nname = 'a'\ncovers = '*'\ntype = '{word}'"));
        assert_eq!(policy.unwrap().rule("a").unwrap().for_dirs, for_dirs);
    }
}
