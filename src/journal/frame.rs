//! Frames find and check themselves, so that they can be read out of a file whatever else is in it.
//!
//! sled's own way of opening a database writes to it, and gives up at the first bad byte.

use std::collections::BTreeMap;

use plimsoll_model::Seq;

/// No UTF-8 text holds its first byte, so no name in a record can pass for a frame.
const MAGIC: &[u8; 8] = b"\xffPLIMSOL";
const CHECKSUM_BYTES: usize = 8;

/// One part of a value.
struct Frame<'a> {
    id: Seq,
    index: u32,
    count: u32,
    bytes: &'a [u8],
}

/// Cuts a value into frames that each hold at most so many of its bytes.
pub(super) fn cut(id: Seq, value: &[u8], bytes_max: usize) -> impl Iterator<Item = Vec<u8>> {
    let count = value.len().div_ceil(bytes_max) as u32;
    (0..count).zip(value.chunks(bytes_max)).map(move |(index, part)| {
        let numbers = [index, count, part.len() as u32].map(u32::to_be_bytes);
        let mut frame = [MAGIC, &id.to_be_bytes()[..], numbers.as_flattened(), part].concat();
        frame.extend(checksum(&frame));
        frame
    })
}

/// The values of which every frame is sound, in the order of their ids. Repeats do no harm.
pub(super) fn gather(files: &[Vec<u8>]) -> impl Iterator<Item = Vec<u8>> {
    let mut values = BTreeMap::<_, BTreeMap<_, _>>::new();
    for Frame { id, index, count, bytes } in files.iter().flat_map(|file| scan(file)) {
        values.entry((id, count)).or_default().insert(index, bytes);
    }
    let whole =
        values.into_iter().filter(|((_, count), parts)| parts.keys().copied().eq(0..*count));
    whole.map(|(_, parts)| parts.into_values().collect::<Vec<_>>().concat())
}

fn scan(mut rest: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        loop {
            rest = &rest[memchr::memmem::find(rest, MAGIC)?..];
            match parse(rest) {
                Some((frame, after)) => {
                    rest = after;
                    return Some(frame);
                }
                None => rest = &rest[MAGIC.len()..],
            }
        }
    })
}

fn parse(start: &[u8]) -> Option<(Frame<'_>, &[u8])> {
    let (id, rest) = start[MAGIC.len()..].split_first_chunk()?;
    let (index, rest) = rest.split_first_chunk()?;
    let (count, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let [index, count, length] = [*index, *count, *length].map(u32::from_be_bytes);
    let (bytes, rest) = rest.split_at_checked(length as usize)?;
    let (stated, after) = rest.split_first_chunk()?;
    let is_sound = *stated == checksum(&start[..start.len() - rest.len()]);
    is_sound.then_some((Frame { id: Seq::from_be_bytes(*id), index, count, bytes }, after))
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}
