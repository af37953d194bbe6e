//! The equivalent of pgbench's `-M` option.

/// How variable values are sent to the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueryMode {
    /// Substituted into the text.
    #[default]
    Simple,
    /// As parameters of a statement that is planned each time.
    Extended,
    /// As parameters of a statement that is prepared once.
    Prepared,
}
