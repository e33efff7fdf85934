//! Prints text that came from a cluster without letting it drive the terminal.

use std::{fmt::Write, iter};

use serde::Serialize;

use crate::cli::{Error, Output, print};

/// Control characters, and those that break or reorder a line.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so that JSON stays valid.
pub fn escaped(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        if is_unsafe(character) {
            write!(safe, "\\u{:04x}", u32::from(character)).ok();
        } else {
            safe.push(character);
        }
        safe
    })
}

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += escaped(text.as_ref()).trim_end();
        self.0.push('\n');
    }

    /// Prints nothing if there are no rows.
    pub fn table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = iter::once(titles.map(String::from))
            .chain(rows.map(|row| row.map(|cell| escaped(&cell))))
            .collect();
        if rows.len() == 1 {
            return;
        }
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        // One very long name must not push every other row off the screen.
        let widths: [_; N] = std::array::from_fn(|column| widest(column).unwrap_or(0).min(80));
        self.line("");
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
            self.line(cells.collect::<Vec<_>>().join("  "));
        }
    }

    pub fn json(&mut self, text: serde_json::Result<String>) -> Result<(), Error> {
        let text = text.map_err(|error| Error::Failed(format!("cannot write JSON: {error}")))?;
        text.lines().for_each(|line| self.line(line));
        Ok(())
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// Prints a result in the chosen form.
pub fn show<T: Serialize>(
    output: Output,
    value: &T,
    render: fn(&mut Screen, &T),
) -> Result<(), Error> {
    let mut screen = Screen::default();
    match output {
        Output::Text => render(&mut screen, value),
        Output::Json => screen.json(serde_json::to_string_pretty(value))?,
    }
    print(screen.text())
}
