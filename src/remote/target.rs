//! Resolves and authorizes the target of libpq connections. They originate from the server's operating-system account,
//! so a non-superuser must authenticate with its own password.

use std::time::Duration;

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use super::foreign_server::{self, password_required_error};
use super::verification::{ScratchArea, build_verification_sql};
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::libpq::connection::{self, Connection, ConnectionParameters, Readiness};
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

/// With these timeouts, an unreachable target causes an error within 30 seconds.
const DEFAULT_PARAMETERS: [(&str, &str); 5] = [
    ("application_name", "pg_bench_lab"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "10"),
    ("keepalives_interval", "5"),
    ("keepalives_count", "3"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    parameters: ConnectionParameters,
    requires_password: bool,
    /// A query to run on each new connection. `check_verification` checks its result.
    pub verification_sql: Option<String>,
}

fn superuser_required_error(operation: &str) -> Error {
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("must be superuser to {operation}"))
        .hint("Specify the name of a foreign server as the target, with your password in a user mapping.")
}

/// Returns the parameters for connecting to the current database as the current role.
pub fn get_local_parameters(transaction: &Transaction) -> Result<ConnectionParameters> {
    let socket_directories = guc::get_setting(c"unix_socket_directories");
    let host = socket_directories
        .split(',')
        .map(|path| path.trim().trim_matches('"'))
        .find(|path| !path.is_empty())
        .unwrap_or("localhost");
    let mut parameters: ConnectionParameters =
        spi::query_tuples(transaction, "VALUES ('dbname', current_database()), ('user', current_user)", &[])?;
    parameters.extend([("host".into(), host.into()), ("port".into(), guc::get_setting(c"port"))]);
    Ok(parameters)
}

/// Error messages must not quote `conninfo`, which may contain a password.
fn parse_connection_string(transaction: &Transaction, conninfo: &str) -> Result<ConnectionParameters> {
    if !acl::is_superuser(transaction) {
        return Err(superuser_required_error("specify a connection string"));
    }
    let parsed = connection::parse_connection_string(conninfo).ok_or_else(|| {
        Error::invalid("target is not a valid connection string")
            .hint("Specify 'host=... port=... dbname=...' or a postgresql:// URI.")
    })?;
    let parameters: ConnectionParameters =
        parsed.into_iter().filter_map(|(keyword, value)| Some((keyword, value?))).collect();
    if parameters.iter().any(|(keyword, _)| ["password", "secret", "scram_"].iter().any(|word| keyword.contains(word)))
    {
        return Err(Error::invalid("target must not contain a password")
            .detail("It would be stored with the run. The server may have logged this statement.")
            .hint("Specify the password in a user mapping of a foreign server, or in a password file."));
    }
    Ok(parameters)
}

impl Target {
    /// `None` means the current database. `settings` are sent as startup options of each connection.
    pub fn resolve(
        transaction: &Transaction,
        name_or_conninfo: Option<&str>,
        settings: &TextMap,
        scratch: Option<&ScratchArea>,
    ) -> Result<Self> {
        let mut parameters: ConnectionParameters =
            DEFAULT_PARAMETERS.map(|(keyword, value)| (keyword.to_owned(), value.to_owned())).into();
        let mut requires_password = !acl::is_superuser(transaction);
        parameters.extend(match name_or_conninfo.map(str::trim) {
            None if acl::is_superuser(transaction) => get_local_parameters(transaction)?,
            None => return Err(superuser_required_error("connect to this server without a target")),
            Some(name) => {
                match spi::query_value(transaction, "SELECT oid FROM pg_foreign_server WHERE srvname::text = $1", &[name.into()])? {
                    Some(oid) => {
                        let options;
                        (options, requires_password) = foreign_server::read_options(transaction, oid, name)?;
                        options
                    }
                    None if name.contains('=') || name.contains("://") => parse_connection_string(transaction, name)?,
                    None => {
                        return Err(Error::new(
                            SqlState::UNDEFINED_OBJECT,
                            format!("foreign server \"{name}\" does not exist"),
                        )
                        .hint(
                            "Specify the name of a foreign server, or a connection string such as 'host=... dbname=...'.",
                        ));
                    }
                }
            }
        });
        if let Some(ScratchArea::Database(name)) = scratch {
            parameters.push(("dbname".to_owned(), name.clone()));
        }
        let verification_sql = build_verification_sql(settings, scratch);
        let mut target = Self { parameters, requires_password, verification_sql };
        let escape = |text: &str| {
            text.chars()
                .flat_map(|character| {
                    (character == '\\' || character.is_ascii_whitespace())
                        .then_some('\\')
                        .into_iter()
                        .chain([character])
                })
                .collect::<String>()
        };
        let switches: String =
            settings.iter().map(|(name, value)| format!(" -c {}={}", escape(name), escape(value))).collect();
        let options = format!("{}{switches}", target.get_parameter("options").unwrap_or_default());
        target.parameters.extend([("options".into(), options), ("client_encoding".into(), "UTF8".into())]);
        Ok(target)
    }

    fn get_parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(keyword, _)| keyword == name).map(|(_, value)| value.as_str())
    }

    /// Caps `connect_timeout` at `max_timeout`.
    pub fn limit_connect_timeout(&mut self, max_timeout: Duration) {
        let timeout = self.connect_timeout().map_or(max_timeout, |timeout| timeout.min(max_timeout));
        self.parameters.push(("connect_timeout".to_owned(), timeout.as_secs().to_string()));
    }

    /// libpq does not enforce this timeout for nonblocking connections, so the caller must.
    pub fn connect_timeout(&self) -> Option<Duration> {
        self.get_parameter("connect_timeout")?
            .trim()
            .parse()
            .ok()
            .filter(|&seconds| seconds > 0)
            .map(Duration::from_secs)
    }

    /// Removes the current host of `connection` from the host list. Returns false if it is the only one.
    pub fn skip_host(&mut self, connection: &Connection) -> bool {
        self.reorder_hosts(connection, |list, index| _ = list.remove(index))
    }

    /// Moves the current host of `connection` to the end of the host list.
    pub fn demote_host(&mut self, connection: &Connection) {
        self.reorder_hosts(connection, |list, index| list[index..].rotate_left(1));
    }

    /// Calls `reorder` on each parameter list that has one entry per host, with the index of the current host.
    fn reorder_hosts(&mut self, connection: &Connection, reorder: fn(&mut Vec<String>, usize)) -> bool {
        let split =
            |name| self.get_parameter(name).unwrap_or_default().split(',').map(str::to_owned).collect::<Vec<_>>();
        let (lists, (host, port)) =
            (["host", "hostaddr", "port"].map(|name| (name, split(name))), connection.get_endpoint());
        let [(_, hosts), (_, addresses), (_, ports)] = &lists;
        let host_count = hosts.len().max(addresses.len());
        let is_current = |&index: &usize| {
            [hosts, addresses].iter().any(|list| list.get(index) == Some(&host))
                && ports.get(index).is_none_or(|listed_port| listed_port.is_empty() || *listed_port == port)
        };
        let Some(index) = (0..host_count).find(is_current).filter(|_| host_count > 1) else { return false };
        // A single port applies to every host.
        for (name, mut list) in lists.into_iter().filter(|(_, list)| list.len() == host_count) {
            reorder(&mut list, index);
            self.parameters.retain(|(keyword, _)| keyword != name);
            self.parameters.push((name.to_owned(), list.join(",")));
        }
        true
    }

    pub fn start_connection(&self) -> Result<Connection> {
        Connection::start(&self.parameters)
    }

    /// Calls `Connection::poll`, and checks that the target requested the password if one is required.
    pub fn poll_connection(&self, connection: &mut Connection) -> Result<Option<Readiness>> {
        match connection.poll_connect()? {
            None if self.requires_password && !connection.used_password() => {
                Err(password_required_error("The target did not request a password."))
            }
            pending_readiness => Ok(pending_readiness),
        }
    }
}
