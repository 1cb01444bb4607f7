//! A network namespace that no thread lives in. It lasts while this handle or a socket made in it does.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, thread};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> io::Result<Self> {
        on_own_thread(|| {
            #[expect(unsafe_code, reason = "the call that makes a namespace has no safe form")]
            // SAFETY: the danger in unshare is a split descriptor table, and NEWNET leaves that shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            File::open("/proc/thread-self/ns/net").map(Self)
        })
    }

    /// Sockets that `work` makes stay in the namespace, whichever thread then uses them.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("the namespace's thread panicked"))?
    })
}
