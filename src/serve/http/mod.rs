//! Go's `/debug/pprof/` as a tower service.
//!
//! The program's executor only parses a request and waits on a channel. Recording, symbolizing and
//! encoding happen on our own threads. Each file uses only those above it in this table.
//!
//! | File | Job |
//! |---|---|
//! | `response` | Responses and errors, with Go's headers |
//! | `endpoint` | The profiles that a service has |
//! | `route` | Parses a request |
//! | `render` | The body of each response |
//! | `recorders` | Makes the profile for a request |
//! | `worker` | The threads on which that is done |
//! | `service` | The tower service |
//! | `connection`, `server` | The standalone server |

#[cfg(feature = "http-server")]
mod connection;
mod endpoint;
mod recorders;
mod render;
mod response;
mod route;
#[cfg(feature = "http-server")]
mod server;
mod service;
mod worker;

#[cfg(feature = "http-server")]
pub use server::PprofServer;
pub use service::PprofService;
