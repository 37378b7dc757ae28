//! Unpacks and reads third-party skills and servers, and runs none of them.
