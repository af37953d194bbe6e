//! Blocking wrappers over libpq's asynchronous API. Each call returns on completion or on a stop request.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::query_result::QueryResult;
use common::sqlstate::SqlState;

use super::target::Target;
use super::verification::check_verification;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::libpq::connection::{Connection, ProtocolRequest, ProtocolResponse, Readiness};
use crate::pg::libpq::poller;

pub fn check_connect_timeout(target: &Target, start_time: Instant, now: Instant) -> Result<()> {
    match target.connect_timeout() {
        Some(timeout) if now - start_time > timeout => Err(Error::new(
            SqlState::CANNOT_CONNECT,
            format!("could not connect: timed out after {} s", timeout.as_secs()),
        )
        .hint("Check the target's address, or increase its connect_timeout.")),
        _ => Ok(()),
    }
}

/// Returns false if the socket is not ready yet.
fn wait_for_socket(connection: &Connection, readiness: Readiness) -> Result<bool> {
    Ok(poller::wait_for_socket(connection.socket()?, readiness, 4 * POLL_INTERVAL)?
        || stop_request::wait_interruptibly(Duration::ZERO).map(|()| false)?)
}

/// Opens the connections concurrently. A host that exceeds `connect_timeout` is removed from `target`.
pub fn connect_all(target: &mut Target, connection_count: usize) -> Result<Vec<Connection>> {
    let mut connections = loop {
        if let Some(connections) = try_current_hosts(target, connection_count)? {
            break connections;
        }
    };
    if let Some(sql) = &target.verification_sql {
        for connection in &mut connections {
            check_verification(&execute_query(connection, sql, target.connect_timeout())?)?;
        }
    }
    Ok(connections)
}

/// Returns `None` after a timeout if another host remains. libpq fails over on a timeout only in blocking mode.
fn try_current_hosts(target: &mut Target, connection_count: usize) -> Result<Option<Vec<Connection>>> {
    let attempts = (0..connection_count).map(|_| Ok((target.start_connection()?, Some(Readiness::Writable))));
    let mut connections = attempts.collect::<Result<Vec<_>>>()?;
    while connections.iter().any(|(_, pending_readiness)| pending_readiness.is_some()) {
        for (connection, pending_readiness) in &mut connections {
            let Some(readiness) = *pending_readiness else { continue };
            let start_time = Instant::now();
            while !wait_for_socket(connection, readiness)? {
                if let Err(timeout_error) = check_connect_timeout(target, start_time, Instant::now()) {
                    return if target.skip_host(connection) { Ok(None) } else { Err(timeout_error) };
                }
            }
            *pending_readiness = target.poll_connection(connection)?;
        }
    }
    Ok(Some(connections.into_iter().map(|(connection, _)| connection).collect()))
}

pub fn connect(target: &mut Target) -> Result<Connection> {
    connect_all(target, 1)?.pop().ok_or_else(|| Error::internal("no connection was opened"))
}

/// Executes `sql` with the simple query protocol. The connection is unusable after `timeout` expires.
pub fn execute_query(connection: &mut Connection, sql: &str, timeout: Option<Duration>) -> Result<Vec<QueryResult>> {
    connection.send(ProtocolRequest::Simple(sql), std::iter::empty())?;
    connection.set_single_row_mode();
    receive_results(connection, timeout)
}

/// Sends a Parse message: the server parses and analyzes `sql` without planning or executing it.
pub fn parse_query(connection: &mut Connection, sql: &str, timeout: Option<Duration>) -> Result<()> {
    connection.send(ProtocolRequest::Parse(sql), std::iter::empty())?;
    receive_results(connection, timeout).map(drop)
}

fn receive_results(connection: &mut Connection, timeout: Option<Duration>) -> Result<Vec<QueryResult>> {
    connection.results = Some(Vec::new());
    let (start_time, mut query_error) = (Instant::now(), None);
    loop {
        match connection.receive()? {
            ProtocolResponse::End => return query_error.map_or(Ok(connection.results.take().unwrap_or_default()), Err),
            ProtocolResponse::Error(error) => query_error = Some(error),
            ProtocolResponse::Pending if timeout.is_some_and(|timeout| start_time.elapsed() > timeout) => {
                let message =
                    format!("query on the target timed out after {} s", timeout.unwrap_or_default().as_secs());
                return Err(Error::new(SqlState::CONNECTION_FAILURE, message));
            }
            ProtocolResponse::Pending => {
                let readiness = if connection.flush()? { Readiness::Readable } else { Readiness::Writable };
                // After a stop request a short query may still complete, but one that keeps sending rows is interrupted.
                if wait_for_socket(connection, readiness)? && start_time.elapsed() > 4 * POLL_INTERVAL {
                    stop_request::wait_interruptibly(Duration::ZERO)?;
                }
                connection.read_socket()?;
            }
            _ => {}
        }
    }
}

/// Returns the last column of the last row of the last command, unless it is NULL or empty.
pub fn take_last_value(mut results: Vec<QueryResult>) -> Option<String> {
    results.pop()?.last_row.pop().filter(|value| !value.is_empty())
}
