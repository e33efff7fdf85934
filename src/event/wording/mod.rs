//! Each reason, action and event as a short plain phrase.

mod ahead;
mod events;
mod reasons;

fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "1st" for the index 0.
fn ordinal(index: u32) -> String {
    let number = u64::from(index) + 1;
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}
