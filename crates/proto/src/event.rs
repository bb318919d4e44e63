//! Asynchronous events (IBA 11.6.3).

numbered! {
    pub enum EventKind {
        CqError = 0,
        QpFatal = 1,
        QpRequestError = 2,
        QpAccessError = 3,
        CommunicationEstablished = 4,
        SendQueueDrained = 5,
        DeviceFatal = 8,
        PortActive = 9,
        PortError = 10,
        LidChange = 11,
        PkeyChange = 12,
        SmChange = 13,
        SrqLimitReached = 15,
        LastWqeReached = 16,
        ClientReregister = 17,
        GidChange = 18,
    }
}
