//! Waits on many sockets with epoll. A WaitEventSet cannot remove a socket, and has only millisecond timeouts.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use common::error::Result;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use super::connection::Readiness;

const MAX_EVENTS: usize = 256;

/// The token that `wait_for_events` returns when the periodic timer expires.
pub const TIMER_TOKEN: usize = usize::MAX;

pub struct Poller {
    epoll_fd: OwnedFd,
    /// A periodic timerfd that ends waits. A timeout on each wait would make the kernel arm a timer each time.
    timer: OwnedFd,
}

fn to_timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as i64, tv_nsec: duration.subsec_nanos().into() }
}

/// Treats EINTR as a wait that returned no events.
fn ignore_eintr<T: Default>(result: rustix::io::Result<T>) -> Result<T> {
    Ok(result.or_else(|error| if error == Errno::INTR { Ok(T::default()) } else { Err(error) })?)
}

/// Whether the socket became ready within `timeout`. `Writable` also matches a readable socket, as libpq requires.
pub fn wait_for_socket(socket: BorrowedFd<'_>, interest: Readiness, timeout: Duration) -> Result<bool> {
    let flags = if interest == Readiness::Writable { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
    Ok(ignore_eintr(poll(&mut [PollFd::new(&socket, flags)], Some(&to_timespec(timeout))))? > 0)
}

impl Poller {
    pub fn new(timer_interval: Duration) -> Result<Self> {
        let poller = Self {
            epoll_fd: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?,
        };
        let timer_spec = Itimerspec { it_interval: to_timespec(timer_interval), it_value: to_timespec(timer_interval) };
        timerfd_settime(&poller.timer, TimerfdTimerFlags::empty(), &timer_spec)?;
        poller.register_socket(poller.timer.as_fd(), TIMER_TOKEN, Readiness::Readable)?;
        Ok(poller)
    }

    /// Call it when `wait_for_events` has returned `TIMER_TOKEN`.
    pub fn drain_timer(&self) -> Result<()> {
        ignore_eintr(rustix::io::read(&self.timer, &mut [0; size_of::<u64>()])).map(drop)
    }

    /// Closing a socket deregisters it.
    pub fn register_socket(&self, socket: BorrowedFd<'_>, token: usize, interest: Readiness) -> Result<()> {
        let flags = if interest == Readiness::Writable { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        let data = EventData::new_u64(token as u64);
        Ok(epoll::modify(&self.epoll_fd, socket, data, flags)
            .or_else(|_| epoll::add(&self.epoll_fd, socket, data, flags))?)
    }

    /// For a socket that may stay open after its connection is dropped. An unregistered socket is ignored.
    pub fn deregister_socket(&self, socket: BorrowedFd<'_>) {
        _ = epoll::delete(&self.epoll_fd, socket);
    }

    /// Returns the tokens of the sockets that are ready.
    pub fn wait_for_events<'a>(
        &self,
        events: &'a mut Vec<Event>,
        timeout: Option<Duration>,
    ) -> Result<impl Iterator<Item = usize> + use<'a>> {
        events.clear();
        events.reserve(MAX_EVENTS);
        // epoll rounds its timeout up to a millisecond, which would appear as schedule lag in a rate-limited run.
        if let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) {
            wait_for_socket(self.epoll_fd.as_fd(), Readiness::Readable, timeout)?;
        }
        ignore_eintr(epoll::wait(
            &self.epoll_fd,
            spare_capacity(events),
            timeout.and(Some(&to_timespec(Duration::ZERO))),
        ))?;
        Ok(events.iter().map(|event| event.data.u64() as usize))
    }
}
