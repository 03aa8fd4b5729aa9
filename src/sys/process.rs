//! This process: its limits, its umask, its allocator and its user database.

use std::io;

use rustix::fs::Mode;

/// Lets this process open as many files as its hard limit allows.
pub fn raise_descriptor_limit() -> io::Result<()> {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Closes what a shell left open, so that a guard in the background holds no pipe or lock of its.
/// Call it before this process has opened anything that it keeps.
pub fn close_inherited_descriptors() {
    // SAFETY: by the rule above, no descriptor past standard error has an owner in this process.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The login name of `uid`, from whatever user database the machine uses.
pub fn user_name(uid: u32) -> Option<String> {
    let mut strings = [0; 4096];
    let mut record = std::mem::MaybeUninit::<libc::passwd>::uninit();
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a local that outlives the call. If `found` is set, it points to
    // `record`, whose name is a C string inside `strings`.
    unsafe {
        let (buffer, size) = (strings.as_mut_ptr(), strings.len());
        libc::getpwuid_r(uid, record.as_mut_ptr(), buffer, size, &mut found);
        let name = std::ffi::CStr::from_ptr(found.as_ref()?.pw_name);
        Some(name.to_string_lossy().into_owned())
    }
}

/// Gives this thread, and the programs that it starts, a umask apart from the process's.
pub fn set_thread_umask(mask: u32) -> io::Result<()> {
    // SAFETY: only the working directory and the umask are unshared, and no descriptor.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS)? };
    rustix::process::umask(Mode::from_raw_mode(mask));
    Ok(())
}

/// Has large buffers come straight from the kernel, so that they cost only the pages that are
/// used. Once one has been freed, glibc would take the next from its heap, and clear all of it.
pub fn map_large_allocations() {
    // SAFETY: both calls set a number that the allocator goes by, and may be made at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
