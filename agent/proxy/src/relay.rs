//! Copying bytes both ways, with no buffer of a connection's own unless its reader is slow.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::tcp::Stream;

/// Holds any datagram.
const SCRATCH_BYTES: usize = 64 * 1024;

/// Lends the thread's one buffer. Calls must not nest.
pub fn with_scratch<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES]));
    SCRATCH.with_borrow_mut(|scratch| work(scratch))
}

/// Runs until both sides have closed, or one has broken. A half-close is passed on. The caller must then drop both.
pub async fn relay(client: &mut Stream, server: &mut Stream) {
    let (mut up, mut down) = (Flow::default(), Flow::default());
    let _: io::Result<()> = poll_fn(|cx| {
        with_scratch(|scratch| {
            let sent = up.poll(cx, client, server, scratch, down.step == Step::Done)?;
            let received = down.poll(cx, server, client, scratch, up.step == Step::Done)?;
            if sent.is_ready() && received.is_ready() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
    })
    .await;
}

#[derive(Default)]
struct Flow {
    /// Sent before the step is taken.
    unsent: Option<Bytes>,
    step: Step,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Read,
    Close,
    Fail(io::ErrorKind),
    Done,
}

impl Flow {
    /// Fails only if reading does. A side that takes no more may still have an answer to be read.
    fn poll(
        &mut self,
        cx: &mut Context,
        from: &mut Stream,
        to: &mut Stream,
        scratch: &mut [u8],
        other_is_done: bool,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some(unsent) = &mut self.unsent {
                if ready!(poll_send(cx, to, unsent, false)).is_err() {
                    self.step = Step::Done;
                }
                self.unsent = None;
            }
            match self.step {
                Step::Read => {
                    let mut read = ReadBuf::new(scratch);
                    let drained = self.gather(cx, from, &mut read).is_pending();
                    let mut bytes = read.filled();
                    if !bytes.is_empty() {
                        match poll_send(cx, to, &mut bytes, self.step == Step::Close) {
                            Poll::Ready(Ok(())) => {}
                            Poll::Ready(Err(_)) => self.step = Step::Done,
                            Poll::Pending => {
                                self.unsent = Some(Bytes::copy_from_slice(bytes));
                                return Poll::Pending;
                            }
                        }
                    }
                    if drained && self.step == Step::Read {
                        return Poll::Pending;
                    }
                }
                // The socket is about to be dropped, which closes it.
                Step::Close if other_is_done && matches!(to, Stream::Left(_)) => self.step = Step::Done,
                Step::Close => {
                    let _ = ready!(Pin::new(&mut *to).poll_shutdown(cx));
                    self.step = Step::Done;
                }
                Step::Fail(kind) => return Poll::Ready(Err(kind.into())),
                Step::Done => return Poll::Ready(Ok(())),
            }
        }
    }

    /// Reads all that has arrived and fits, so that an end of stream is known before the last bytes are sent.
    fn gather(&mut self, cx: &mut Context, from: &mut Stream, read: &mut ReadBuf) -> Poll<()> {
        while self.step == Step::Read && read.remaining() > 0 {
            let room = read.remaining();
            match ready!(Pin::new(&mut *from).poll_read(cx, read)) {
                Ok(()) if read.remaining() == room => self.step = Step::Close,
                Ok(()) => {}
                Err(error) => self.step = Step::Fail(error.kind()),
            }
        }
        Poll::Ready(())
    }
}

/// Sends and flushes. With `last` the caller must close next: the bytes wait to share a packet with the FIN.
pub fn poll_send(
    cx: &mut Context,
    to: &mut Stream,
    bytes: &mut impl Buf,
    last: bool,
) -> Poll<io::Result<()>> {
    if last && let Stream::Left(socket) = &*to {
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
        // Whatever stops this send stops the next as well, which deals with it.
        bytes.advance(send(socket, bytes.chunk(), flags).unwrap_or(0));
    }
    while bytes.has_remaining() {
        match ready!(Pin::new(&mut *to).poll_write(cx, bytes.chunk()))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            sent => bytes.advance(sent),
        }
    }
    Pin::new(to).poll_flush(cx)
}
