//! The gzipped tar of one bind. The same files give the same bytes, whenever they were written.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::binds::Entry;

pub fn write(entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
    let mut tar = Builder::new(GzEncoder::new(out, Compression::default()));
    for entry in entries {
        append(&mut tar, entry).map_err(|error| io::Error::other(format!("{:?}: {error}", entry.name)))?;
    }
    tar.into_inner()?.finish()?;
    Ok(())
}

fn append(tar: &mut Builder<impl Write>, Entry { name, source, metadata }: &Entry) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mtime(0);
    header.set_size(0);
    header.set_mode(metadata.mode() & 0o7777);
    // Under Compose a container sees the numeric owner, and many rely on it to write.
    header.set_uid(metadata.uid().into());
    header.set_gid(metadata.gid().into());
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        tar.append_data(&mut header, name, io::empty())
    } else if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        tar.append_link(&mut header, name, fs::read_link(source)?)
    } else {
        header.set_entry_type(EntryType::Regular);
        header.set_size(metadata.len());
        let mut content = fs::File::open(source)?.take(metadata.len());
        tar.append_data(&mut header, name, &mut content)?;
        if content.limit() > 0 || content.into_inner().read(&mut [0])? > 0 {
            return Err(io::Error::other("it changed while it was read"));
        }
        Ok(())
    }
}
