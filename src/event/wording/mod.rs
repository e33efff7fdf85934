//! Each reason, action and event as a short plain phrase.

mod events;
mod reasons;
