//! Disk quotas. To the user or the group that has one, a quota is a smaller disk.

use std::os::fd::{AsFd, AsRawFd};

use super::Space;
use super::creds::User;

/// The unit of a limit on blocks.
const BLOCK_BYTES: u64 = 1024;

/// Whom a file's blocks are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    User(u32),
    Group(u32),
}

impl Account {
    /// Those of a file with this owner. On XFS, the limits of id 0 are only the others' defaults.
    pub fn all_of(owner: User) -> impl Iterator<Item = Self> {
        let all = [Self::User(owner.uid), Self::Group(owner.gid)];
        all.into_iter().filter(|it| !matches!(it, Self::User(0) | Self::Group(0)))
    }

    /// What its quota allows on the filesystem of `fd`, with a size of zero where it sets no limit.
    /// `None` if there is no quota, or the kernel does not tell, as before Linux 5.14 or on NFS.
    pub fn quota(self, fd: impl AsFd) -> Option<Space> {
        let (kind, id) = match self {
            Self::User(uid) => (0, uid),
            Self::Group(gid) => (1, gid),
        };
        let (fd, command) = (fd.as_fd().as_raw_fd(), libc::QCMD(libc::Q_GETQUOTA, kind));
        // SAFETY: all zeros are a valid `dqblk`, and the call writes one of those and nothing else.
        let raw = unsafe {
            let mut raw: libc::dqblk = std::mem::zeroed();
            (libc::syscall(libc::SYS_quotactl_fd, fd, command, id, &raw mut raw) == 0)
                .then_some(raw)
        }?;
        // A soft limit turns hard when its grace is over.
        let lower = |limits: [u64; 2]| limits.into_iter().filter(|&it| it > 0).min().unwrap_or(0);
        let bytes = lower([raw.dqb_bsoftlimit, raw.dqb_bhardlimit]).saturating_mul(BLOCK_BYTES);
        let inodes = lower([raw.dqb_isoftlimit, raw.dqb_ihardlimit]);
        (bytes > 0 || inodes > 0).then_some(Space {
            bytes,
            free_bytes: bytes.saturating_sub(raw.dqb_curspace),
            inodes,
            free_inodes: inodes.saturating_sub(raw.dqb_curinodes),
        })
    }
}
