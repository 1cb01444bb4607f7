//! What crosses the brokers. Field and variant order is the format: any change raises [`VERSION`].

mod envelope;
mod message;
mod readings;
mod record;
mod usage;

pub use envelope::*;
pub use message::*;
pub use readings::*;
pub use record::*;
pub use usage::*;

pub const VERSION: u8 = 2;
