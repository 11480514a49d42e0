//! The control socket, through which `stackrec` records this process. Not for signal handlers.

use crate::arguments::{Out, handle_out};
use crate::builder::{Builder, Guards};
use crate::status::{Status, guarded};

pub struct Listener {
    _socket: platform::Socket,
    // Fields drop in order, so these outlast the socket's recorders.
    _guards: Guards,
}

#[cfg(target_os = "linux")]
mod platform {
    pub use stack_recorder::serve::control::Listener as Socket;
    use stack_recorder::serve::{Sources, control};

    use crate::builder::{Builder, register_all};
    use crate::status::Failure;

    pub fn listen(builder: Builder) -> Result<Socket, Failure> {
        Ok(control::listen(register_all!(builder, Sources::default()))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use crate::builder::Builder;
    use crate::status::{Failure, Status};

    pub enum Socket {}

    pub fn listen(_: Builder) -> Result<Socket, Failure> {
        Err(Failure(Status::ErrorUnsupported, "the control socket needs Linux".into()))
    }
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_listen(
    builder: Option<Box<Builder>>,
    listener: Out<Option<Box<Listener>>>,
) -> Status {
    guarded(|| {
        let out = handle_out(listener, "listener")?;
        let mut builder = Builder::for_names(builder);
        let _guards = builder.guards();
        *out = Some(Box::new(Listener { _socket: platform::listen(builder)?, _guards }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_listener_free(listener: Option<Box<Listener>>) {
    guarded(|| {
        drop(listener);
        Ok(())
    });
}
