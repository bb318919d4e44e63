//! The records of subnet administration.

groups! {
    MULTI_PATH_RECORD = 157 {
        "MultiPathNumPath": 41, 7, Unsigned;
        "MultiPathNumSrc": 120, 8, Unsigned;
        "MultiPathNumDest": 128, 8, Unsigned;
        "MultiPathGid": 192, 128, Bytes;
    }
    PATH_RECORD = 161 {
        "PathRecDGid": 64, 128, Bytes;
        "PathRecSGid": 192, 128, Bytes;
        "PathRecDLid": 320, 16, Unsigned;
        "PathRecSLid": 336, 16, Unsigned;
        "PathRecNumPath": 393, 7, Unsigned;
        "PathRecSL": 428, 4, Unsigned;
    }
    MC_MEMBER_RECORD = 167 {
        "McastMemMGid": 0, 128, Bytes;
        "McastMemPortGid": 128, 128, Bytes;
        "McastMemQkey": 256, 32, Hex;
        "McastMemMLid": 288, 16, Hex;
        "McastMemSL": 352, 4, Unsigned;
        "McastMemMTU": 306, 6, Unsigned;
        "McastMemRate": 338, 6, Unsigned;
        "McastMemTClass": 312, 8, Unsigned;
        "McastMemPkey": 320, 16, Unsigned;
        "McastMemFlowLbl": 356, 20, Unsigned;
        "McastMemJoinState": 388, 4, Unsigned;
        "McastMemProxyJoin": 392, 1, Unsigned;
    }
    SERVICE_RECORD = 179 {
        "ServRecID": 0, 64, Hex;
        "ServRecGid": 64, 128, Bytes;
        "ServRecPkey": 192, 16, Hex;
        "ServRecLease": 224, 32, Hex;
        "ServRecKey": 256, 128, Hex;
        "ServRecName": 384, 512, Quoted;
        "ServRecData": 896, 512, Bytes;
    }
    ADDRESS_TRANSLATION = 186 {
        "ATSNodeAddr": 96, 32, Hex;
        "ATSMagicKey": 128, 16, Hex;
        "ATSNodeType": 144, 16, Hex;
        "ATSNodeName": 256, 256, Quoted;
    }
    GUID_INFO_RECORD = 313 {
        "Lid": 0, 16, Unsigned;
        "BlockNum": 16, 8, Unsigned;
        "Guid"[8]: 64, 64, Hex;
    }
    NODE_RECORD = 583 {
        "Lid": 0, 16, Unsigned;
        "BaseVers": 32, 8, Unsigned;
        "ClassVers": 40, 8, Unsigned;
        "NodeType": 48, 8, NodeType;
        "NumPorts": 56, 8, Unsigned;
        "SystemGuid": 64, 64, Hex;
        "Guid": 128, 64, Hex;
        "PortGuid": 192, 64, Hex;
        "PartCap": 256, 16, Unsigned;
        "DevId": 272, 16, Hex;
        "Revision": 288, 32, Hex;
        "LocalPort": 320, 8, Unsigned;
        "VendorId": 328, 24, Hex;
        "NodeDesc": 352, 512, Quoted;
    }
}
