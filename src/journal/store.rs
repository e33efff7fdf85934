//! Commits blocks to the open database, and closes that before it grows large.
//!
//! A database is never reopened, and no record is ever removed from one. sled's recovery does not
//! survive damage, and its removals write many times what they free.

use std::{fs, io};

use super::{
    Head, Reader, Result,
    block::{Block, Packer, TIGHT},
    database::OpenDatabase,
    extent::OPEN,
    files::{remove, sync_directory},
    mark::Mark,
    shelf::Segment,
};

#[derive(Default)]
pub(super) struct Store {
    /// `None` without a writer, and after a write has failed.
    open: Option<(OpenDatabase, Mark)>,
    /// The database before, until its records are in a closed one.
    previous: Option<OpenDatabase>,
}

impl Store {
    fn open(&self) -> io::Result<&(OpenDatabase, Mark)> {
        self.open.as_ref().ok_or_else(|| io::Error::other("no database is open"))
    }
}

impl Reader {
    /// Takes the blocks out of the list if they were written.
    pub(super) fn commit(&self, blocks: &mut Vec<Block>, head: &Head, sync: bool) -> Result<()> {
        let store = self.0.store.lock();
        let (database, mark) = store.open()?;
        database.put(blocks)?;
        if sync {
            database.sync()?;
            mark.set(head)?;
        }
        let mut extent = self.extent();
        extent.extend(std::mem::take(blocks));
        extent.head = head.clone();
        Ok(())
    }

    pub(super) fn sync(&self) -> Result<()> {
        let store = self.0.store.lock();
        let (database, mark) = store.open()?;
        database.sync()?;
        Ok(mark.set(&self.head())?)
    }

    /// Goes on in a new database, and closes the old one. Commits pass meanwhile.
    pub(super) fn rotate(&self) -> Result<()> {
        let journal = self.0.dir.journal();
        let [current, next] = OPEN.map(|name| journal.join(name));
        if self.0.store.lock().previous.is_none() {
            remove(&next)?;
            let fresh = OpenDatabase::create(&next)?;
            let store = &mut *self.0.store.lock();
            let Some((database, _)) = &mut store.open else { return Ok(()) };
            store.previous = Some(std::mem::replace(database, fresh));
        }
        self.close_tail()?;
        remove(&current)?;
        fs::rename(next, current)?;
        let previous = self.0.store.lock().previous.take();
        previous.map_or(Ok(()), OpenDatabase::discard)?;
        Ok(sync_directory(&journal)?)
    }

    /// Starts a new database in place of any that a crash, damage or a failed write has left.
    pub(super) fn renew(&self) -> Result<()> {
        self.close_tail()?;
        self.discard_open()?;
        let journal = self.0.dir.journal();
        let mark = Mark::create(&journal, &self.head())?;
        self.0.store.lock().open = Some((OpenDatabase::create(&journal.join(OPEN[0]))?, mark));
        Ok(())
    }

    fn discard_open(&self) -> Result<()> {
        let Store { open, previous } = std::mem::take(&mut *self.0.store.lock());
        let databases = open.map(|(database, _)| database).into_iter().chain(previous);
        databases.into_iter().try_for_each(OpenDatabase::discard)?;
        Ok(OPEN.iter().try_for_each(|name| remove(&self.0.dir.journal().join(name)))?)
    }

    /// Most commits are too small to compress, so their records are packed anew.
    fn close_tail(&self) -> Result<()> {
        let extent = self.extent();
        let (tail, dir) = (extent.tail.clone(), extent.records.segment_dir());
        drop(extent);
        let Some(first) = tail.first() else { return Ok(()) };
        let mut packer = Packer::after(first.before.clone(), TIGHT);
        for block in &tail {
            packer.skip_to(block.before.clone())?;
            block.unpack().into_iter().flatten().try_for_each(|one| packer.push(one))?;
        }
        let segments = Segment::write(&dir, &packer.finish()?)?;
        let mut extent = self.extent();
        extent.records.segments.extend(segments);
        extent.shorten_tail(tail.len());
        Ok(())
    }
}
