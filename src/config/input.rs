//! Turns a file that a person wrote into text.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

/// Far above any real configuration or credentials file.
pub const CONFIG_BYTES_MAX: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is larger than the limit of {} MiB", path.display(), bytes_max >> 20)]
    TooLarge { path: PathBuf, bytes_max: u64 },
    #[error("{} is not text: save it as UTF-8, or as UTF-16 with a byte-order mark", path.display())]
    NotText { path: PathBuf },
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, and gives it Unix line ends.
pub fn read_text(path: &Path, bytes_max: u64) -> Result<String, InputError> {
    let unreadable = |source| InputError::Unreadable { path: path.into(), source };
    let file = File::open(path).map_err(unreadable)?;
    let stated = file.metadata().map_err(unreadable)?.len();
    let mut bytes = Vec::new();
    if stated > bytes_max
        || file.take(bytes_max + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > bytes_max
    {
        return Err(InputError::TooLarge { path: path.into(), bytes_max });
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(InputError::NotText { path: path.into() });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
