//! Passes one of a job's streams on. What a second attempt says again is not printed twice.

use std::io::{self, Write};

use anyhow::{Context, Result};
use covey_shared::digest::Hasher;
use tokio::task::spawn_blocking;

use crate::cli::{ReaderGone, note};

#[derive(Default)]
pub(super) struct Printer {
    is_stderr: bool,
    /// How much of the present attempt has been read, and its hash.
    read: (u64, Hasher),
    /// The same of what has been printed, while that is more.
    printed: Option<(u64, Hasher)>,
}

impl Printer {
    pub fn pair() -> [Self; 2] {
        [false, true].map(|is_stderr| Self { is_stderr, ..Self::default() })
    }

    pub fn offset(&self) -> u64 {
        self.read.0
    }

    pub fn next_attempt(&mut self) {
        let read = std::mem::take(&mut self.read);
        self.printed = self.printed.take().or(Some(read)).filter(|(length, _)| *length > 0);
    }

    /// The attempt has ended with so much.
    pub fn end_at(&mut self, length: u64) {
        if self.printed.as_ref().is_some_and(|(printed, _)| length < *printed) {
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        let stream = if self.is_stderr { "standard error" } else { "standard output" };
        note(format_args!("the job's {stream} differs from that of its earlier attempt, and starts again"));
        (self.read, self.printed) = Default::default();
    }

    /// What is new of the bytes at [`Self::offset`]. The offset goes back to 0 if the attempts differ.
    fn sift<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let repeated = self.printed.as_ref().map_or(0, |(printed, _)| printed - self.read.0);
        let (old, new) = bytes.split_at(repeated.min(bytes.len() as u64) as usize);
        self.advance(old);
        if let Some((_, hash)) = self.printed.take_if(|(printed, _)| *printed == self.read.0)
            && hash.finish() != self.read.1.clone().finish()
        {
            self.start_over();
            return &[];
        }
        self.advance(new);
        new
    }

    fn advance(&mut self, bytes: &[u8]) {
        self.read.0 += bytes.len() as u64;
        self.read.1.update(bytes);
    }

    pub async fn print(&mut self, bytes: &[u8]) -> Result<()> {
        let (new, is_stderr) = (self.sift(bytes).to_vec(), self.is_stderr);
        if new.is_empty() {
            return Ok(());
        }
        let write = move || match is_stderr {
            true => io::stderr().write_all(&new),
            false => io::stdout().write_all(&new).and_then(|()| io::stdout().flush()),
        };
        match spawn_blocking(write).await? {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
            written => written.context("cannot write the output"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is printed when each attempt's output is read two bytes at a time.
    fn printed(attempts: &[&str]) -> String {
        let (mut printer, mut all) = (Printer::default(), Vec::new());
        for (number, output) in attempts.iter().enumerate() {
            printer.next_attempt();
            if number + 1 == attempts.len() {
                printer.end_at(output.len() as u64);
            }
            while let Some(piece) = output.as_bytes()[printer.offset() as usize..].chunks(2).next() {
                all.extend(printer.sift(piece));
            }
        }
        String::from_utf8(all).unwrap()
    }

    #[test]
    fn a_retry_goes_on_where_it_agrees_and_starts_again_where_it_does_not() {
        assert_eq!(printed(&["abc", "a", "abcdef"]), "abcdef");
        assert_eq!(printed(&["abc", "axcdef"]), "abcaxcdef");
        assert_eq!(printed(&["abc", "ab"]), "abcab");
    }
}
