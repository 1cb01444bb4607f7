//! Copying bytes both ways, with no buffer of a connection's own unless its reader is slow.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::ReadBuf;

use crate::neighbour::Io;

/// Holds any datagram.
const SCRATCH_BYTES: usize = 64 * 1024;

/// Lends the thread's one buffer. Calls must not nest.
pub fn with_scratch<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]));
    SCRATCH.with_borrow_mut(|scratch| work(scratch))
}

/// Runs until both sides have closed, or one has broken. A half-close is passed on.
pub async fn relay(mut client: impl Io, mut server: impl Io) {
    let (mut up, mut down) = (Flow::default(), Flow::default());
    let _: io::Result<()> = poll_fn(|cx| {
        with_scratch(|scratch| {
            let up = up.poll(cx, &mut client, &mut server, scratch)?;
            let down = down.poll(cx, &mut server, &mut client, scratch)?;
            if up.is_ready() && down.is_ready() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
    })
    .await;
}

#[derive(Default)]
struct Flow {
    step: Step,
    unsent: Bytes,
}

#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Read,
    Write,
    Close,
    Done,
}

impl Flow {
    /// Fails only if reading does. A side that takes no more may still have an answer to be read.
    fn poll(
        &mut self,
        cx: &mut Context,
        from: &mut impl Io,
        to: &mut impl Io,
        scratch: &mut [u8],
    ) -> Poll<io::Result<()>> {
        loop {
            match self.step {
                Step::Read => {
                    let mut read = ReadBuf::new(scratch);
                    ready!(Pin::new(&mut *from).poll_read(cx, &mut read))?;
                    let mut bytes = read.filled();
                    if bytes.is_empty() {
                        self.step = Step::Close;
                        continue;
                    }
                    let Poll::Ready(next) = send(cx, to, &mut bytes) else {
                        (self.step, self.unsent) = (Step::Write, Bytes::copy_from_slice(bytes));
                        return Poll::Pending;
                    };
                    self.step = next;
                }
                Step::Write => {
                    self.step = ready!(send(cx, to, &mut self.unsent));
                    self.unsent = Bytes::new();
                }
                Step::Close => {
                    let _ = ready!(Pin::new(&mut *to).poll_shutdown(cx));
                    self.step = Step::Done;
                }
                Step::Done => return Poll::Ready(Ok(())),
            }
        }
    }
}

fn send(cx: &mut Context, to: &mut impl Io, bytes: &mut impl Buf) -> Poll<Step> {
    while bytes.has_remaining() {
        match ready!(Pin::new(&mut *to).poll_write(cx, bytes.chunk())) {
            Ok(0) | Err(_) => return Poll::Ready(Step::Done),
            Ok(sent) => bytes.advance(sent),
        }
    }
    Pin::new(to).poll_flush(cx).map(|flushed| if flushed.is_ok() { Step::Read } else { Step::Done })
}
