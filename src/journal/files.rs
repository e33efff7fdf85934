//! What the journal needs of a file system.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

pub(super) fn sync_directory(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

pub(super) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// How a bad sector shows, or a checksum of the file system's own that fails.
pub(super) fn is_bad_medium(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG))
}

/// A file's bytes, up to any that the medium has lost.
pub(super) fn read_sound(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = vec![];
    match File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Err(error) if !is_bad_medium(&error) => Err(error),
        _ => Ok(bytes),
    }
}

/// What a directory holds, in the order of the names. One that is absent holds nothing.
pub(super) fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = unless_absent(fs::read_dir(dir))?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A path and all that is under it, each directory before its contents.
pub(super) fn walk(path: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let Some(metadata) = unless_absent(fs::symlink_metadata(path))? else { return Ok(vec![]) };
    let children = if metadata.is_dir() { list(path)? } else { vec![] };
    let mut all = vec![(path.to_owned(), metadata)];
    for child in children {
        all.extend(walk(&child)?);
    }
    Ok(all)
}

pub(super) fn allocated(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

pub(super) fn disk_usage(path: &Path) -> io::Result<u64> {
    Ok(walk(path)?.iter().map(|(_, metadata)| allocated(metadata)).sum())
}

pub(super) fn free_space(path: &Path) -> io::Result<u64> {
    let volume = rustix::fs::statvfs(path)?;
    // A volume without a size, such as ramfs, reports no blocks at all.
    Ok(if volume.f_blocks == 0 {
        u64::MAX
    } else {
        volume.f_bavail.saturating_mul(volume.f_frsize)
    })
}

/// Removes a file or a directory, if it is there.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    unless_absent(removed).map(drop)
}

/// Puts a new file in the place of any old one, whose bytes another link may need unchanged.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    path.parent().map_or(Ok(()), sync_directory)?;
    Ok(file)
}

pub(super) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
