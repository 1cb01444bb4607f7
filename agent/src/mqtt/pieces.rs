//! Blobs through a broker. The receiver asks for each piece, so the broker never queues more than a second's worth.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use covey_oci::Store;
use covey_shared::digest::Digest;
use covey_shared::spec::Blob;
use covey_shared::trust::PublicKey;
use covey_shared::wire::{Audience, Message};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;

use super::Link;
use super::link::Piece;

const PIECE: u64 = 32 << 10;
const WIDEST: usize = 16;
/// Heartbeats wait behind pieces.
const QUEUE: Duration = Duration::from_millis(700);
const PATIENCE: Duration = Duration::from_secs(4);
const SILENCES: usize = 3;

pub async fn answer(link: Link, store: Store, to: PublicKey, blob: Digest, offset: u64, broker: usize) {
    // A piece that overtakes another has that one asked for again. A blob that is still arriving holds up nobody.
    static IN_TURN: Mutex<()> = Mutex::const_new(());
    let _turn = if store.path(&blob).is_some() { Some(IN_TURN.lock().await) } else { None };
    let Ok(content) = store.read(blob, offset).await else { return };
    let mut bytes = Vec::new();
    if StreamReader::new(content).take(PIECE).read_to_end(&mut bytes).await.is_ok() {
        link.send_through(
            |index, _| index == broker,
            Audience::One(to),
            &Message::Piece { blob, offset, bytes },
        );
    }
}

pub fn pull(link: Link, holder: PublicKey, blob: Blob, offset: u64) -> BoxStream<'static, Result<Bytes>> {
    let pieces = link.expect_pieces(holder, blob.digest, 2 * WIDEST);
    let (asked, early) = Default::default();
    let pull = Pull {
        link,
        holder,
        blob,
        pieces,
        next: offset,
        asked,
        early,
        window: 1,
        round_trip: Duration::ZERO,
        turn: 0,
    };
    stream::try_unfold(pull, Pull::next).boxed()
}

struct Pull {
    link: Link,
    holder: PublicKey,
    blob: Blob,
    pieces: mpsc::Receiver<Piece>,
    next: u64,
    asked: BTreeMap<u64, Instant>,
    early: BTreeMap<u64, Vec<u8>>,
    window: usize,
    round_trip: Duration,
    /// Picks the broker. The holder may not be on each.
    turn: usize,
}

impl Pull {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let mut silences = 0;
        while self.next < self.blob.size.0 {
            if let Some(bytes) = self.early.remove(&self.next) {
                self.next += PIECE;
                return Ok(Some((bytes.into(), self)));
            }
            self.ask();
            let patience = PATIENCE.max(self.round_trip * 3) * (silences as u32 + 1);
            if let Ok(Some((offset, bytes))) = timeout(patience, self.pieces.recv()).await {
                self.take(offset, bytes);
            } else {
                silences += 1;
                ensure!(silences < SILENCES, "no answer through the broker");
                self.asked.clear();
                (self.window, self.turn) = (1, self.turn + 1);
            }
        }
        Ok(None)
    }

    fn ask(&mut self) {
        let rank = self.turn.checked_rem(self.link.connected());
        for offset in (self.next..self.blob.size.0).step_by(PIECE as usize).take(self.window) {
            if !self.early.contains_key(&offset) && !self.asked.contains_key(&offset) {
                self.asked.insert(offset, Instant::now());
                let want = Message::WantPiece { blob: self.blob.digest, offset };
                self.link.send_through(|_, at| Some(at) == rank, Audience::One(self.holder), &want);
            }
        }
    }

    fn take(&mut self, offset: u64, bytes: Vec<u8>) {
        let Some(asked) = self.asked.remove(&offset) else { return };
        self.round_trip = asked.elapsed();
        self.window =
            if self.round_trip < QUEUE { self.window + 1 } else { self.window / 2 }.clamp(1, WIDEST);
        // A broker keeps the order, so earlier pieces were dropped. They are asked for again.
        self.asked.retain(|_, when| *when >= asked);
        self.early.insert(offset, bytes);
    }
}
