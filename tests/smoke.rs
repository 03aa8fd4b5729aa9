use crate::support::*;

#[test]
fn a_file_that_another_process_has_open_is_saved_with_its_later_writes() {
    let bed = Bed::guarded("");
    let mut daemon = Holder::open(&bed.path("log"));
    daemon.append("before");
    bed.sh("rm log").ok();
    daemon.append("after");
    daemon.close();
    bed.restore_as_check_says();
    assert_eq!(bed.read("log"), "before\nafter\n");
    bed.kill_worker();
    bed.unmount();
}
