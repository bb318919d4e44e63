//! The headers of MADs, and the attributes that every class has.

groups! {
    GID = 1 {
        "GidPrefix": 0, 64, BareHex;
        "GidGuid": 64, 64, BareHex;
    }
    MAD = 3 {
        "MadMethod": 25, 7, Hex;
        "MadIsResponse": 24, 1, Unsigned;
        "MadClassVersion": 16, 8, Unsigned;
        "MadMgmtClass": 8, 8, Unsigned;
        "MadBaseVersion": 0, 8, Unsigned;
        "MadStatus": 32, 16, Hex;
        "DrSmpHopCnt": 56, 8, Unsigned;
        "DrSmpHopPtr": 48, 8, Unsigned;
        "DrSmpStatus": 33, 15, Hex;
        "DrSmpDirection": 32, 1, Unsigned;
        "MadTRID": 64, 64, Hex;
        "MadAttr": 128, 16, Hex;
        "MadModifier": 160, 32, Hex;
        "MadMkey": 192, 64, Hex;
        "DrSmpDLID": 272, 16, Unsigned;
        "DrSmpSLID": 256, 16, Unsigned;
        "SaSMkey": 288, 64, Hex;
        "SaAttrOffs": 352, 16, Unsigned;
        "SaCompMask": 384, 64, Hex;
        "SaData": 448, 1600, Hex;
    }
    PAYLOADS = 24 {
        "GsData": 512, 1536, Hex;
        "DrSmpPath": 1024, 512, Hex;
        "DrSmpRetPath": 1536, 512, Hex;
    }
    NOTICE = 110 {
        "NoticeIsGeneric": 0, 1, Unsigned;
        "NoticeType": 1, 7, Unsigned;
        "NoticeProducerType": 8, 24, NodeType;
        "NoticeTrapNumber": 32, 16, Unsigned;
        "NoticeIssuerLID": 48, 16, Unsigned;
        "NoticeToggle": 64, 1, Unsigned;
        "NoticeCount": 65, 15, Unsigned;
        "NoticeDataDetails": 80, 432, Bytes;
        "NoticeDataLID": 80, 16, Unsigned;
        "NoticeDataTrap144LID": 96, 16, Unsigned;
        "NoticeDataTrap144CapMask": 128, 32, Unsigned;
    }
    RMPP = 147 {
        "RmppVers": 192, 8, Unsigned;
        "RmppType": 200, 8, Unsigned;
        "RmppResp": 208, 5, Unsigned;
        "RmppFlags": 213, 3, Hex;
        "RmppStatus": 216, 8, Hex;
        "RmppData1": 224, 32, Hex;
        "RmppSegNum": 224, 32, Unsigned;
        "RmppData2": 256, 32, Hex;
        "RmppPayload": 256, 32, Unsigned;
        "RmppNewWin": 256, 32, Unsigned;
    }
    VENDOR = 192 {
        "OUI": 296, 24, Bytes;
        "Vendor2Data": 320, 1728, Bytes;
    }
    CLASS_PORT_INFO = 206 {
        "BaseVersion": 0, 8, Unsigned;
        "ClassVersion": 8, 8, Unsigned;
        "CapabilityMask": 16, 16, Hex;
        "CapabilityMask2": 32, 27, Hex;
        "RespTimeVal": 59, 5, Unsigned;
        "RedirectGID": 64, 128, Bytes;
        "RedirectTC": 192, 8, Hex;
        "RedirectSL": 200, 4, Unsigned;
        "RedirectFL": 204, 20, Hex;
        "RedirectLID": 224, 16, Unsigned;
        "RedirectPKey": 240, 16, Hex;
        "RedirectQP": 264, 24, Hex;
        "RedirectQKey": 288, 32, Hex;
        "TrapGID": 320, 128, Bytes;
        "TrapTC": 448, 8, Hex;
        "TrapSL": 456, 4, Unsigned;
        "TrapFL": 460, 20, Hex;
        "TrapLID": 480, 16, Unsigned;
        "TrapPKey": 496, 16, Hex;
        "TrapHL": 512, 8, Unsigned;
        "TrapQP": 520, 24, Hex;
        "TrapQKey": 544, 32, Hex;
    }
    CC_HEADER = 520 {
        "CC_Key": 192, 64, Hex;
    }
}
