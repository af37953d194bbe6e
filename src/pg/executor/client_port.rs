//! A dummy `Port` for a background worker, which has no client connection. Some functions, such as sslinfo's,
//! dereference MyProcPort without a check.

use std::ffi::{c_char, c_int, c_void};

use crate::pg::xact::Transaction;
use pgrx::pg_sys;

/// An upper bound on the size of `Port` and `HbaLine` in any build.
const STRUCT_BYTES: usize = 4096;

#[repr(C)]
struct SocketAddress {
    address: libc::sockaddr_storage,
    length: libc::socklen_t,
}

/// The leading fields of `Port` (libpq-be.h), which pgrx does not bind. The rest stays zeroed: no SSL or GSS.
#[repr(C)]
struct Port {
    socket: c_int,
    is_nonblocking: bool,
    protocol_version: u32,
    local_address: SocketAddress,
    remote_address: SocketAddress,
    remote_host: *const c_char,
    remote_hostname: *const c_char,
    remote_hostname_state: [c_int; 2],
    remote_port: *const c_char,
    #[cfg(not(feature = "since17"))]
    accept_state: c_int,
    #[cfg(feature = "since18")]
    local_host: [c_char; 64],
    database_name: *const c_char,
    user_name: *const c_char,
    command_line_options: *const c_char,
    startup_settings: *const c_void,
    application_name: *const c_char,
    authentication_rule: *const c_void,
}

/// Makes the worker look like a client on a Unix socket.
pub(in crate::pg) fn install_client_port(_: &Transaction) {
    // SAFETY: both structs are valid when zeroed, and live as long as the process. With no destination set,
    // the server never writes to the port's socket.
    unsafe {
        let context = pg_sys::TopMemoryContext;
        let port = &mut *pg_sys::MemoryContextAllocZero(context, STRUCT_BYTES).cast::<Port>();
        port.socket = -1;
        port.local_address.address.ss_family = libc::AF_UNIX as libc::sa_family_t;
        port.remote_address.address.ss_family = libc::AF_UNIX as libc::sa_family_t;
        (port.remote_host, port.remote_port) = (c"[local]".as_ptr(), c"".as_ptr());
        port.database_name = pg_sys::MemoryContextStrdup(context, pg_sys::get_database_name(pg_sys::MyDatabaseId));
        port.user_name = pg_sys::MemoryContextStrdup(context, pg_sys::GetUserNameFromId(pg_sys::GetUserId(), false));
        port.authentication_rule = pg_sys::MemoryContextAllocZero(context, STRUCT_BYTES);
        pg_sys::MyProcPort = std::ptr::from_mut(port).cast();
    }
}
