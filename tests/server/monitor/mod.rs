//! Bloat snapshots, alerts and reports.

mod alerts;
mod cluster;
mod html_pages;
mod integrations;
mod snapshots;
