//! The attributes of subnet management.

groups! {
    PORT_INFO = 27 {
        "Mkey": 0, 64, Hex;
        "GidPrefix": 64, 64, Hex;
        "Lid": 128, 16, Unsigned;
        "SMLid": 144, 16, Unsigned;
        "CapMask": 160, 32, CapabilityMask;
        "DiagCode": 192, 16, Hex;
        "MkeyLeasePeriod": 208, 16, Unsigned;
        "LocalPort": 224, 8, Unsigned;
        "LinkWidthEnabled": 232, 8, WidthEnabled;
        "LinkWidthSupported": 240, 8, WidthSupported;
        "LinkWidthActive": 248, 8, Width;
        "LinkSpeedSupported": 256, 4, SpeedMask;
        "LinkState": 260, 4, PortState;
        "PhysLinkState": 264, 4, PhysicalState;
        "LinkDownDefState": 268, 4, LinkDownState;
        "ProtectBits": 272, 2, Unsigned;
        "LMC": 277, 3, Unsigned;
        "LinkSpeedActive": 280, 4, Speed;
        "LinkSpeedEnabled": 284, 4, SpeedMask;
        "NeighborMTU": 288, 4, Mtu;
        "SMSL": 292, 4, Unsigned;
        "VLCap": 296, 4, VlCap;
        "InitType": 300, 4, Hex;
        "VLHighLimit": 304, 8, Unsigned;
        "VLArbHighCap": 312, 8, Unsigned;
        "VLArbLowCap": 320, 8, Unsigned;
        "InitReply": 328, 4, Hex;
        "MtuCap": 332, 4, Mtu;
        "VLStallCount": 336, 3, Unsigned;
        "HoqLife": 339, 5, Unsigned;
        "OperVLs": 344, 4, OperationalVls;
        "PartEnforceInb": 348, 1, Unsigned;
        "PartEnforceOutb": 349, 1, Unsigned;
        "FilterRawInb": 350, 1, Unsigned;
        "FilterRawOutb": 351, 1, Unsigned;
        "MkeyViolations": 352, 16, Unsigned;
        "PkeyViolations": 368, 16, Unsigned;
        "QkeyViolations": 384, 16, Unsigned;
        "GuidCap": 400, 8, Unsigned;
        "ClientReregister": 408, 1, Unsigned;
        "McastPkeyTrapSuppressionEnabled": 409, 2, Unsigned;
        "SubnetTimeout": 411, 5, Unsigned;
        "RespTimeVal": 419, 5, Unsigned;
        "LocalPhysErr": 424, 4, Unsigned;
        "OverrunErr": 428, 4, Unsigned;
        "MaxCreditHint": 432, 16, Unsigned;
        "RoundTrip": 456, 24, Unsigned;
    }
    PORT_INFO_SPEEDS = 323 {
        "CapabilityMask2": 480, 16, CapabilityMask2;
        "LinkSpeedExtActive": 496, 4, ExtSpeed;
        "LinkSpeedExtSupported": 500, 4, ExtSpeedSupported;
        "LinkSpeedExtEnabled": 507, 5, ExtSpeedEnabled;
    }
    PORT_INFO_SPEEDS_2 = 666 {
        "LinkSpeedExtActive2": 449, 2, ExtSpeed2;
        "LinkSpeedExtSupported2": 451, 2, ExtSpeedMask2;
        "LinkSpeedExtEnabled2": 453, 3, ExtSpeedMask2;
    }
    NODE_INFO = 75 {
        "BaseVers": 0, 8, Unsigned;
        "ClassVers": 8, 8, Unsigned;
        "NodeType": 16, 8, NodeType;
        "NumPorts": 24, 8, Unsigned;
        "SystemGuid": 32, 64, Hex;
        "Guid": 96, 64, Hex;
        "PortGuid": 160, 64, Hex;
        "PartCap": 224, 16, Unsigned;
        "DevId": 240, 16, Hex;
        "Revision": 256, 32, Hex;
        "LocalPort": 288, 8, Unsigned;
        "VendorId": 296, 24, Hex;
    }
    SWITCH_INFO = 88 {
        "LinearFdbCap": 0, 16, Unsigned;
        "RandomFdbCap": 16, 16, Unsigned;
        "McastFdbCap": 32, 16, Unsigned;
        "LinearFdbTop": 48, 16, Unsigned;
        "DefPort": 64, 8, Unsigned;
        "DefMcastPrimPort": 72, 8, Unsigned;
        "DefMcastNotPrimPort": 80, 8, Unsigned;
        "LifeTime": 88, 5, Unsigned;
        "StateChange": 93, 1, Unsigned;
        "OptSLtoVLMapping": 94, 2, Unsigned;
        "LidsPerPort": 96, 16, Unsigned;
        "PartEnforceCap": 112, 16, Unsigned;
        "InboundPartEnf": 128, 1, Unsigned;
        "OutboundPartEnf": 129, 1, Unsigned;
        "FilterRawInbound": 130, 1, Unsigned;
        "FilterRawOutbound": 131, 1, Unsigned;
        "EnhancedPort0": 132, 1, Unsigned;
        "MulticastFDBTop": 144, 16, Hex;
    }
    TABLES = 107 {
        "LinearForwTbl": 0, 512, Bytes;
        "MulticastForwTbl": 0, 512, Bytes;
        "NodeDesc": 0, 512, Quoted;
    }
    SM_INFO = 142 {
        "SmInfoGuid": 0, 64, Hex;
        "SmInfoKey": 64, 64, Hex;
        "SmActivity": 128, 32, Unsigned;
        "SmPriority": 160, 4, Unsigned;
        "SmState": 164, 4, Unsigned;
    }
    VL_TABLES = 190 {
        "SLToVLMap": 0, 64, Hex;
        "VLArbTbl": 0, 512, Bytes;
    }
    FIRST_GUID = 205 {
        "GUID0": 0, 64, Hex;
    }
    GUID_INFO = 305 {
        "GUID"[8]: 0, 64, Hex;
    }
    MLNX_EXT_PORT_INFO = 515 {
        "StateChangeEnable": 24, 8, Hex;
        "LinkSpeedSupported": 56, 8, Hex;
        "LinkSpeedEnabled": 88, 8, Hex;
        "LinkSpeedActive": 120, 8, Hex;
    }
    PORT_INFO_EXTENDED = 616 {
        "CapMask": 0, 32, Hex;
        "FECModeActive": 32, 16, Unsigned;
        "FDRFECModeSupported": 48, 16, Hex;
        "FDRFECModeEnabled": 64, 16, Hex;
        "EDRFECModeSupported": 80, 16, Hex;
        "EDRFECModeEnabled": 96, 16, Hex;
    }
    /// Where libibmad has them, which overlaps the EDR modes.
    HDR_FEC_MODES = 660 {
        "HDRFECModeSupported": 96, 16, Hex;
        "HDRFECModeEnabled": 144, 16, Hex;
    }
    NDR_FEC_MODES = 663 {
        "NDRFECModeSupported": 128, 16, Hex;
        "NDRFECModeEnabled": 176, 16, Hex;
    }
}
