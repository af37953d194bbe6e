//! The `connections` driver: an event loop that serves many libpq clients in one worker.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use common::error::{Error, Result};

use super::client_connection::{ClientConnection, ConnectionContext, WaitState};
use super::worker_main::Driver;
use crate::pg::ipc::stop_request::{self, POLL_INTERVAL};
use crate::pg::libpq::connection::Connection;
use crate::pg::libpq::poller::{Poller, TIMER_TOKEN};
use crate::remote::query;
use crate::remote::target::Target;
use crate::workload::client::Client;
use crate::workload::client::context::WorkerContext;
use crate::workload::run::segment::WorkerConfig;

/// More could overflow the server's listen backlog.
const MAX_CONCURRENT_HANDSHAKES: usize = 16;

pub struct Connections {
    target: Target,
    active: Vec<Option<Connection>>,
    _idle: Vec<Connection>,
}

impl Driver for Connections {
    fn prepare(config: &WorkerConfig, active_count: usize, total_count: usize) -> Result<Self> {
        let mut target = config.target.clone().ok_or_else(|| Error::internal("the run has no target"))?;
        let connection_count = if config.options.reconnect { total_count - active_count } else { total_count };
        let mut connections = Vec::with_capacity(connection_count);
        while connections.len() < connection_count {
            connections.extend(query::connect_all(
                &mut target,
                MAX_CONCURRENT_HANDSHAKES.min(connection_count - connections.len()),
            )?);
            stop_request::check_for_stop_request()?;
        }
        let active_connections =
            (0..active_count).map(|_| if config.options.reconnect { None } else { connections.pop() }).collect();
        Ok(Self { target, active: active_connections, _idle: connections })
    }

    fn run_clients<'a>(&mut self, context: &'a WorkerContext<'a>, clients: Vec<Client<'a>>) -> Result<()> {
        let shared = ConnectionContext::new(context, self.target.clone(), clients.len(), Poller::new(POLL_INTERVAL)?);
        let client_pairs = clients.into_iter().zip(&mut self.active).enumerate();
        let mut client_connections = client_pairs
            .map(|(key, (client, connection))| ClientConnection::new(&shared, key, client, connection))
            .collect::<Result<Vec<_>>>()?;
        let mut timers: BinaryHeap<_> =
            (0..client_connections.len()).map(|key| Reverse((Instant::now(), key))).collect();
        let (mut running_count, mut events, mut ready) = (client_connections.len(), Vec::new(), Vec::new());
        while running_count > 0 {
            let timeout = timers.peek().map(|Reverse((time, _))| time.saturating_duration_since(Instant::now()));
            ready.extend(shared.poller.wait_for_events(&mut events, timeout)?.map(|key| (key, false)));
            let now = timeout.map(|_| Instant::now());
            while let Some(&Reverse((_, key))) = timers.peek().filter(|Reverse((time, _))| Some(*time) <= now) {
                timers.pop();
                ready.push((key, true));
            }
            for (key, is_timer) in ready.drain(..) {
                if key == TIMER_TOKEN {
                    shared.poller.drain_timer()?;
                    stop_request::wait_interruptibly(Duration::ZERO)?;
                    let now = Instant::now();
                    for (key, client_connection) in client_connections.iter_mut().enumerate() {
                        if let WaitState::Until(time) = client_connection.check_connect_timeout(now)? {
                            timers.push(Reverse((time, key)));
                        }
                    }
                    continue;
                }
                match client_connections[key].handle_event(is_timer)? {
                    WaitState::Until(time) => timers.push(Reverse((time, key))),
                    WaitState::Finished => running_count -= 1,
                    WaitState::Unchanged => {}
                }
            }
        }
        Ok(())
    }
}
