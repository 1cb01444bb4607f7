//! The signed models on disk, and the bounded record of decisions.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use covey_shared::models::{Decision, Message};
use covey_shared::trust::Unchecked;
use flate2::Compression;
use flate2::read::DeflateEncoder;

use crate::disk;

/// Of each of the record's two files.
const LARGEST_FILE: u64 = 2 << 20;
/// Before deflating. Heartbeats wait behind it.
const PAGE: usize = 128 << 10;

pub struct Learning {
    editions: PathBuf,
    /// The older first.
    record: [PathBuf; 2],
}

impl Learning {
    pub fn new(folder: &Path) -> Self {
        Self {
            editions: folder.join("models"),
            record: ["decisions.old", "decisions"].map(|name| folder.join(name)),
        }
    }

    /// What is damaged comes again from a neighbour.
    pub fn editions(&self) -> Vec<Unchecked> {
        let warn = |error: &anyhow::Error| tracing::warn!("{error:#}; the built-in models run");
        disk::load(&self.editions).inspect_err(warn).ok().flatten().unwrap_or_default()
    }

    pub fn keep(&self, editions: &[Unchecked]) -> Result<()> {
        disk::save(&self.editions, &editions)
    }

    /// It is not worth a sync. A line starts with its newline, so one that a power cut tears spoils no other.
    pub fn remember(&self, decision: &Decision) -> Result<()> {
        let [old, current] = &self.record;
        if fs::metadata(current).is_ok_and(|file| file.len() >= LARGEST_FILE) {
            fs::rename(current, old)?;
        }
        let line = format!("\n{}", serde_json::to_string(decision)?);
        Ok(OpenOptions::new().create(true).append(true).open(current)?.write_all(line.as_bytes())?)
    }

    pub fn page(&self, offset: u64) -> io::Result<Message> {
        let all = self.record.iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect::<Vec<_>>();
        let rest = all.get(offset as usize..).unwrap_or_default();
        let mut lines = Vec::new();
        DeflateEncoder::new(&rest[..rest.len().min(PAGE)], Compression::default()).read_to_end(&mut lines)?;
        Ok(Message::Decisions { offset, lines, next: (rest.len() > PAGE).then_some(offset + PAGE as u64) })
    }
}

#[cfg(test)]
mod tests {
    use covey_shared::models::Task;

    use super::*;

    #[test]
    fn the_record_keeps_the_latest_decisions_within_its_bound() {
        let folder = tempfile::tempdir().unwrap();
        let learning = Learning::new(folder.path());
        let rows = vec![vec![0.123_456; 16]; 250];
        for interrupted in 0..150 {
            let decision = Decision {
                task: Task::Placement,
                rows: rows.clone(),
                chosen: vec![0],
                seconds: 1.0,
                interrupted,
            };
            learning.remember(&decision).unwrap();
        }
        let text: String = learning.record.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        let kept: Vec<_> = text
            .lines()
            .skip(1)
            .map(|line| serde_json::from_str::<Decision>(line).unwrap().interrupted)
            .collect();
        assert!(text.len() as u64 <= 2 * LARGEST_FILE && kept[0] > 0);
        assert_eq!(kept, (kept[0]..150).collect::<Vec<_>>());
    }
}
