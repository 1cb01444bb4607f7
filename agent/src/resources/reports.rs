//! What applications report of themselves, in a file that lies in their own memory.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::SystemTime;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use covey_shared::names::ContainerId;
use covey_shared::patches::{AppReport, REPORT_FOLDER};
use rustix::fs::OFlags;

const LARGEST: u64 = 4096;

#[derive(Default)]
pub struct Reports {
    written: BTreeMap<ContainerId, SystemTime>,
}

impl Reports {
    /// Those that have been written since the last call. It blocks.
    pub fn sample(&mut self, processes: &BTreeMap<ContainerId, i64>) -> BTreeMap<ContainerId, AppReport> {
        self.written.retain(|id, _| processes.contains_key(id));
        let all = processes.iter().filter_map(|(id, pid)| Some((id, read(&format!("/proc/{pid}/root"))?)));
        let new = all.filter(|(id, (when, _))| self.written.insert((*id).clone(), *when) != Some(*when));
        new.map(|(id, (_, report))| (id.clone(), report)).collect()
    }
}

/// No link leads out of `root`, and no pipe holds the agent up. A file that is half written is no report yet.
fn read(root: &str) -> Option<(SystemTime, AppReport)> {
    let root = Dir::open_ambient_dir(root, cap_std::ambient_authority()).ok()?;
    let path = format!(".{REPORT_FOLDER}/report.json");
    root.symlink_metadata(&path).ok().filter(|metadata| metadata.is_file())?;
    let file = root
        .open_with(&path, OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32))
        .ok()?;
    let (when, mut text) = (file.metadata().ok()?.modified().ok()?.into_std(), String::new());
    file.take(LARGEST).read_to_string(&mut text).ok()?;
    Some((when, serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_report_is_read_as_people_save_it_and_nothing_else_is() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("run/covey/out/report.json");
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let accuracy = || read(root.path().to_str().unwrap()).map(|(_, report)| report.accuracy);
        for (text, expected) in [
            ("\u{feff}{\"accuracy\": 0.5, \"más\": []}\r\n\r\n", Some(Some(0.5))),
            ("{}", Some(None)),
            ("{\"accur", None),
        ] {
            fs::write(&file, text).unwrap();
            assert_eq!(accuracy(), expected, "{text}");
        }
        let outside = tempfile::NamedTempFile::new().unwrap();
        fs::write(&outside, "{}").unwrap();
        fs::remove_file(&file).and_then(|()| std::os::unix::fs::symlink(&outside, &file)).unwrap();
        assert_eq!(accuracy(), None);
    }
}
