//! Directories named `REASON-TIME`, with what the journal no longer uses and someone may want.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    DataDir, Result,
    directory::JOURNAL,
    files::{self, allocated, list, remove, sync_directory, walk},
    space::RESERVE,
};

const REASONS: [&str; 3] = ["damaged", "superseded", "forked"];
const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";

pub(super) struct Aside {
    pub path: PathBuf,
    /// Without the files that it shares with the journal.
    pub bytes: u64,
}

impl DataDir {
    /// Renames the journal, so that a new one can start. Returns the new path.
    pub fn set_aside(&self, reason: &str) -> Result<PathBuf> {
        if let Ok(reserve) = fs::File::options().write(true).open(self.journal().join(RESERVE)) {
            reserve.set_len(0)?;
        }
        let aside = self.new_aside(reason)?;
        fs::rename(self.journal(), aside.join(JOURNAL))?;
        sync_directory(&aside)?;
        sync_directory(&self.path)?;
        Ok(aside)
    }

    /// Keeps the journal's files as they are, in a data directory of their own. No file that a
    /// writer has found is written to again, so hard links will do, and they take no space.
    pub(super) fn preserve_damaged(&self, damage: &str) -> Result<()> {
        let aside = self.new_aside("damaged")?;
        let linked = walk(&self.journal())?.iter().try_for_each(|(path, metadata)| {
            let twin = aside.join(self.within(path));
            match metadata.is_dir() {
                true => fs::create_dir(twin),
                // A link would keep its space from ever being freed.
                false if files::name(path) == RESERVE => fs::write(twin, []),
                // Some network file systems have no links.
                false => fs::hard_link(path, &twin).or_else(|_| fs::copy(path, &twin).map(drop)),
            }
        });
        linked.inspect_err(|_| drop(remove(&aside)))?;
        let aside = aside.display();
        tracing::error!(
            "the journal is damaged: {damage}; going on with what is sound, and keeping the files \
             as they were in {aside}"
        );
        Ok(sync_directory(&self.path)?)
    }

    /// Moves a damaged file or database out of the journal, where a sound one would be removed.
    pub(super) fn retire_damaged(&self, path: &Path) -> Result<()> {
        let place = self.new_aside("damaged")?.join(self.within(path));
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(path, &place)?;
        tracing::warn!("history that has expired was damaged, and is kept as {}", place.display());
        Ok(())
    }

    fn within<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.path).expect("the journal is in the data directory")
    }

    pub(super) fn new_aside(&self, reason: &str) -> Result<PathBuf> {
        let aside = self.path.join(format!("{reason}-{}", jiff::Timestamp::now().strftime(TIME)));
        fs::create_dir(&aside)?;
        Ok(aside)
    }

    /// Oldest first. One that someone has renamed is no longer ours to remove.
    pub(super) fn asides(&self) -> io::Result<Vec<Aside>> {
        let dated = |path: PathBuf| {
            let (reason, time) = files::name(&path).split_once('-')?;
            let time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%S%.fZ", time).ok()?;
            REASONS.contains(&reason).then_some((time, path))
        };
        let mut all: Vec<_> = list(&self.path)?.into_iter().filter_map(dated).collect();
        all.sort();
        let measure = |(_, path): (_, PathBuf)| {
            let mut bytes = 0;
            for (file, metadata) in walk(&path)? {
                let twin = self.path.join(file.strip_prefix(&path).unwrap_or(&file));
                let is_shared = fs::metadata(twin).is_ok_and(|twin| twin.ino() == metadata.ino());
                bytes += if is_shared { 0 } else { allocated(&metadata) };
            }
            Ok(Aside { path, bytes })
        };
        all.into_iter().map(measure).collect()
    }
}
