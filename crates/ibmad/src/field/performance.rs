//! The attributes of performance management.

groups! {
    SELECT = 121 {
        "PortSelect": 8, 8, Unsigned;
        "CounterSelect": 16, 16, Hex;
    }
    ERROR_COUNTERS = 123 {
        "SymbolErrorCounter": 32, 16, Unsigned;
        "LinkErrorRecoveryCounter": 48, 8, Unsigned;
        "LinkDownedCounter": 56, 8, Unsigned;
        "PortRcvErrors": 64, 16, Unsigned;
        "PortRcvRemotePhysicalErrors": 80, 16, Unsigned;
        "PortRcvSwitchRelayErrors": 96, 16, Unsigned;
        "PortXmitDiscards": 112, 16, Unsigned;
        "PortXmitConstraintErrors": 128, 8, Unsigned;
        "PortRcvConstraintErrors": 136, 8, Unsigned;
        "CounterSelect2": 144, 8, Hex;
        "LocalLinkIntegrityErrors": 152, 4, Unsigned;
        "ExcessiveBufferOverrunErrors": 156, 4, Unsigned;
    }
    /// libibmad reads this from the bits of VL15Dropped, and programs print what it reads.
    QP1_DROPPED = 659 {
        "QP1Dropped": 176, 16, Unsigned;
    }
    TRAFFIC_COUNTERS = 135 {
        "VL15Dropped": 176, 16, Unsigned;
        "PortXmitData": 192, 32, Unsigned;
        "PortRcvData": 224, 32, Unsigned;
        "PortXmitPkts": 256, 32, Unsigned;
        "PortRcvPkts": 288, 32, Unsigned;
        "PortXmitWait": 320, 32, Unsigned;
    }
    EXTENDED_COUNTERS = 194 {
        "PortSelect": 8, 8, Unsigned;
        "CounterSelect": 16, 16, Hex;
        "PortXmitData": 64, 64, Unsigned;
        "PortRcvData": 128, 64, Unsigned;
        "PortXmitPkts": 192, 64, Unsigned;
        "PortRcvPkts": 256, 64, Unsigned;
        "PortUnicastXmitPkts": 320, 64, Unsigned;
        "PortUnicastRcvPkts": 384, 64, Unsigned;
        "PortMulticastXmitPkts": 448, 64, Unsigned;
        "PortMulticastRcvPkts": 512, 64, Unsigned;
    }
    EXTENDED_ERROR_COUNTERS = 643 {
        "CounterSelect2": 32, 32, Hex;
        "SymbolErrorCounter": 576, 64, Unsigned;
        "LinkErrorRecoveryCounter": 640, 64, Unsigned;
        "LinkDownedCounter": 704, 64, Unsigned;
        "PortRcvErrors": 768, 64, Unsigned;
        "PortRcvRemotePhysicalErrors": 832, 64, Unsigned;
        "PortRcvSwitchRelayErrors": 896, 64, Unsigned;
        "PortXmitDiscards": 960, 64, Unsigned;
        "PortXmitConstraintErrors": 1024, 64, Unsigned;
        "PortRcvConstraintErrors": 1088, 64, Unsigned;
        "LocalLinkIntegrityErrors": 1152, 64, Unsigned;
        "ExcessiveBufferOverrunErrors": 1216, 64, Unsigned;
        "VL15Dropped": 1280, 64, Unsigned;
        "PortXmitWait": 1344, 64, Unsigned;
        "QP1Dropped": 1408, 64, Unsigned;
    }
    XMIT_DATA_SL = 228 {
        "XmtDataSL"[16]: 32, 32, Unsigned;
    }
    RCV_DATA_SL = 245 {
        "RcvDataSL"[16]: 32, 32, Unsigned;
    }
    XMIT_DISCARD_DETAILS = 262 {
        "PortInactiveDiscards": 32, 16, Unsigned;
        "PortNeighborMTUDiscards": 48, 16, Unsigned;
        "PortSwLifetimeLimitDiscards": 64, 16, Unsigned;
        "PortSwHOQLifetimeLimitDiscards": 80, 16, Unsigned;
    }
    RCV_ERROR_DETAILS = 267 {
        "PortLocalPhysicalErrors": 32, 16, Unsigned;
        "PortMalformedPktErrors": 48, 16, Unsigned;
        "PortBufferOverrunErrors": 64, 16, Unsigned;
        "PortDLIDMappingErrors": 80, 16, Unsigned;
        "PortVLMappingErrors": 96, 16, Unsigned;
        "PortLoopingErrors": 112, 16, Unsigned;
    }
    SAMPLES_CONTROL = 274 {
        "OpCode": 0, 8, Hex;
        "PortSelect": 8, 8, Unsigned;
        "Tick": 16, 8, Hex;
        "CounterWidth": 29, 3, Unsigned;
        "CounterMask0": 34, 3, Hex;
        "CounterMasks1to9": 37, 27, Hex;
        "CounterMasks10to14": 65, 15, Hex;
        "SampleMechanisms": 80, 8, Unsigned;
        "SampleStatus": 94, 2, Unsigned;
        "OptionMask": 96, 64, Hex;
        "VendorMask": 160, 64, Hex;
        "SampleStart": 224, 32, Unsigned;
        "SampleInterval": 256, 32, Unsigned;
        "Tag": 288, 16, Hex;
        "CounterSelect"[15]: 304, 16, Hex;
        "SamplesOnlyOptionMask": 576, 64, Hex;
    }
    SAMPLES_RESULT = 598 {
        "Tag": 0, 16, Hex;
        "SampleStatus": 30, 2, Hex;
        "Counter"[15]: 32, 32, Unsigned;
    }
    EXT_SPEEDS_COUNTERS = 328 {
        "PortSelect": 8, 8, Unsigned;
        "CounterSelect": 64, 64, Hex;
        "SyncHeaderErrorCounter": 128, 16, Unsigned;
        "UnknownBlockCounter": 144, 16, Unsigned;
        "ErrorDetectionCounterLane"[12]: 160, 16, Unsigned;
        "FECCorrectableBlockCtrLane"[12]: 352, 32, Unsigned;
        "FECUncorrectableBlockCtrLane"[12]: 736, 32, Unsigned;
    }
    EXT_SPEEDS_RS_FEC_COUNTERS = 623 {
        "PortSelect": 8, 8, Unsigned;
        "CounterSelect": 64, 64, Hex;
        "SyncHeaderErrorCounter": 128, 16, Unsigned;
        "UnknownBlockCounter": 144, 16, Unsigned;
        "FECCorrectableSymbolCtrLane"[12]: 352, 32, Unsigned;
        "PortFECCorrectableBlockCtr": 1120, 32, Unsigned;
        "PortFECUncorrectableBlockCtr": 1152, 32, Unsigned;
        "PortFECCorrectedSymbolCtr": 1184, 32, Unsigned;
    }
    OP_RCV_COUNTERS = 369 {
        "PortOpRcvPkts": 32, 32, Unsigned;
        "PortOpRcvData": 64, 32, Unsigned;
    }
    FLOW_CTL_COUNTERS = 372 {
        "PortXmitFlowPkts": 32, 32, Unsigned;
        "PortRcvFlowPkts": 64, 32, Unsigned;
    }
    VL_OP_PACKETS = 375 {
        "PortVLOpPackets"[16]: 32, 16, Unsigned;
    }
    VL_OP_DATA = 392 {
        "PortVLOpData"[16]: 32, 32, Unsigned;
    }
    VL_XMIT_FLOW_CTL_UPDATE_ERRORS = 409 {
        "PortVLXmitFlowCtlUpdateErrors"[16]: 32, 2, Unsigned;
    }
    VL_XMIT_WAIT = 426 {
        "PortVLXmitWait"[16]: 32, 16, Unsigned;
    }
    SW_PORT_VL_CONGESTION = 443 {
        "SWPortVLCongestion"[16]: 32, 16, Unsigned;
    }
    RCV_CON_CTRL = 460 {
        "PortPktRcvFECN": 32, 32, Unsigned;
        "PortPktRcvBECN": 64, 32, Unsigned;
    }
    SL_RCV_FECN = 463 {
        "PortSLRcvFECN"[16]: 32, 32, Unsigned;
    }
    SL_RCV_BECN = 480 {
        "PortSLRcvBECN"[16]: 32, 32, Unsigned;
    }
    XMIT_CON_CTRL = 497 {
        "PortXmitTimeCong": 32, 32, Unsigned;
    }
    VL_XMIT_TIME_CONG = 499 {
        "PortVLXmitTimeCong"[15]: 32, 32, Unsigned;
    }
}
