//! The commands, the API and the page that read a journal. Most journals here come from the
//! simulator; those in `live` come from a real control plane.

mod api;
mod backtest;
mod browser;
mod cost;
mod export;
mod fixtures;
mod growth;
mod live;
mod log;
mod page;
mod plan;
mod progress;
mod redact;
mod retention;
mod shadow;
mod support;
mod verify;
mod whatif;
mod why;
