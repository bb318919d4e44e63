//! The attributes of congestion control.

groups! {
    INFO = 521 {
        "CongestionInfo": 0, 16, Hex;
        "ControlTableCap": 16, 8, Unsigned;
    }
    KEY_INFO = 524 {
        "CC_Key": 0, 64, Hex;
        "CC_KeyProtectBit": 64, 1, Unsigned;
        "CC_KeyLeasePeriod": 80, 16, Unsigned;
        "CC_KeyViolations": 96, 16, Unsigned;
    }
    LOG = 529 {
        "LogType": 0, 8, Unsigned;
        "CongestionFlags": 8, 8, Hex;
    }
    SWITCH_LOG = 532 {
        "LogEventsCounter": 16, 16, Unsigned;
        "CurrentTimeStamp": 32, 32, Unsigned;
        "PortMap": 64, 256, Bytes;
    }
    SWITCH_LOG_ENTRY = 536 {
        "SLID": 0, 16, Unsigned;
        "DLID": 16, 16, Unsigned;
        "SL": 32, 4, Unsigned;
        "Timestamp": 64, 32, Unsigned;
    }
    CA_LOG = 541 {
        "ThresholdEventCounter": 16, 16, Unsigned;
        "ThresholdCongestionEventMap": 32, 16, Hex;
        "CurrentTimeStamp": 64, 32, Unsigned;
    }
    CA_LOG_ENTRY = 545 {
        "Local_QP_CN_Entry": 0, 24, Unsigned;
        "SL_CN_Entry": 24, 4, Unsigned;
        "Service_Type_CN_Entry": 28, 4, Hex;
        "Remote_QP_Number_CN_Entry": 32, 24, Unsigned;
        "Local_LID_CN": 64, 16, Unsigned;
        "Remote_LID_CN_Entry": 80, 16, Unsigned;
        "Timestamp_CN_Entry": 96, 32, Unsigned;
    }
    SWITCH_SETTING = 553 {
        "Control_Map": 0, 32, Hex;
        "Victim_Mask": 32, 256, Bytes;
        "Credit_Mask": 288, 256, Bytes;
        "Threshold": 544, 4, Hex;
        "Packet_Size": 552, 8, Unsigned;
        "CS_Threshold": 560, 4, Hex;
        "CS_ReturnDelay": 576, 16, Hex;
        "Marking_Rate": 592, 16, Unsigned;
    }
    SWITCH_PORT_SETTING = 562 {
        "Valid": 0, 1, Unsigned;
        "Control_Type": 1, 1, Unsigned;
        "Threshold": 4, 4, Hex;
        "Packet_Size": 8, 8, Unsigned;
        "Cong_Parm_Marking_Rate": 16, 16, Unsigned;
    }
    CA_SETTING = 568 {
        "Port_Control": 0, 16, Hex;
        "Control_Map": 16, 16, Hex;
    }
    CA_ENTRY = 571 {
        "CCTI_Timer": 0, 16, Unsigned;
        "CCTI_Increase": 16, 8, Unsigned;
        "Trigger_Threshold": 24, 8, Unsigned;
        "CCTI_Min": 32, 8, Unsigned;
    }
    TABLE = 576 {
        "CCTI_Limit": 0, 16, Unsigned;
    }
    TABLE_ENTRY = 578 {
        "CCT_Shift": 0, 2, Unsigned;
        "CCT_Multiplier": 2, 14, Unsigned;
    }
    TIMESTAMP = 581 {
        "Timestamp": 0, 32, Unsigned;
    }
}
