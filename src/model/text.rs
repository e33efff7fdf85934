//! Text that is cheap to clone, and to hold many times.

use std::{
    cell::RefCell,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde::{Deserialize, Deserializer};

/// Immutable text that is cheap to clone.
pub type Text = smol_str::SmolStr;

const RECENT_MAX: usize = 512;

thread_local! {
    static RECENT: RefCell<Vec<Text>> = RefCell::new(vec![Text::default(); RECENT_MAX]);
}

/// Shares the allocation of an equal text that was seen lately. Siblings are listed together, and
/// repeat each other's label keys and owner.
pub fn deduplicated(text: Text) -> Text {
    if !text.is_heap_allocated() {
        return text;
    }
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
    RECENT.with_borrow_mut(|recent| {
        let slot = &mut recent[hash as usize % RECENT_MAX];
        if *slot != text {
            *slot = text;
        }
        slot.clone()
    })
}

pub(crate) fn deserialize_deduplicated<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Text, D::Error> {
    Text::deserialize(deserializer).map(deduplicated)
}
