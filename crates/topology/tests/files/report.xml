<?xml version="1.0" encoding="utf-8" ?>
<Report date="Mon Mar  2 09:00:00 2026" unixtime="1772442000" options="-o topology -d 3 " >
<Nodes>
    <FIs>
        <ConnectedFICount>2</ConnectedFICount>
        <Node id="0x0200000b00000010">
            <NodeGUID>0x0200000b00000010</NodeGUID>
            <NodeType>FI</NodeType>
            <NodeType_Int>1</NodeType_Int>
            <NodeDesc>alpha hfi1_0</NodeDesc>
            <Port id="0x0200000b00000010:1">
                <PortNum>1</PortNum>
                <LID>0x0010</LID>
                <LMC>1</LMC>
                <PortGUID>0x0200000b00000010</PortGUID>
            </Port>
        </Node>
        <Node id="0x0200000b00000020">
            <NodeGUID>0x0200000b00000020</NodeGUID>
            <NodeType>FI</NodeType>
            <NodeType_Int>1</NodeType_Int>
            <NodeDesc>R&amp;D &lt;&quot;2&quot;&gt;</NodeDesc>
        </Node>
    </FIs>
    <Switches>
        <ConnectedSwitchCount>1</ConnectedSwitchCount>
        <Node id="0x0200000a00000100">
            <NodeGUID>0x0200000a00000100</NodeGUID>
            <NodeType>SW</NodeType>
            <NodeType_Int>2</NodeType_Int>
            <NodeDesc>edge</NodeDesc>
            <Port id="0x0200000a00000100:0">
                <PortNum>0</PortNum>
                <LID>0x0001</LID>
                <PortGUID>0x0200000a00000100</PortGUID>
            </Port>
            <Port id="0x0200000a00000100:7">
                <PortNum>7</PortNum>
            </Port>
        </Node>
    </Switches>
    <SMs>
        <ConnectedSMCount>1</ConnectedSMCount>
        <SM id="0x0200000b00000010:1">
            <SMState>Master</SMState>
            <NodeGUID>0x0200000b00000010</NodeGUID>
        </SM>
    </SMs>
</Nodes>
<LinkSummary>
    <LinkCount>2</LinkCount>
    <Link id="0x0200000b00000010:1">
        <Rate>100g</Rate>
        <Rate_Int>16</Rate_Int>
        <Internal>0</Internal>
        <Port id="0x0200000b00000010:1">
            <NodeGUID>0x0200000b00000010</NodeGUID>
            <PortGUID>0x0200000b00000010</PortGUID>
            <PortNum>1</PortNum>
            <NodeType>FI</NodeType>
            <NodeDesc>alpha hfi1_0</NodeDesc>
        </Port>
        <Port id="0x0200000a00000100:7">
            <NodeGUID>0x0200000a00000100</NodeGUID>
            <PortNum>7</PortNum>
            <NodeType>SW</NodeType>
            <NodeDesc>edge</NodeDesc>
        </Port>
    </Link>
    <Link id="0x0200000a00000100:48">
        <Rate>50g</Rate>
        <Port id="0x0200000a00000100:48">
            <NodeGUID>0x0200000a00000100</NodeGUID>
            <PortNum>48</PortNum>
            <NodeType>SW</NodeType>
            <NodeDesc>edge</NodeDesc>
        </Port>
        <Port id="0x0200000b00000020:1">
            <NodeGUID>0x0200000b00000020</NodeGUID>
            <PortNum>1</PortNum>
            <NodeType>FI</NodeType>
            <NodeDesc>R&amp;D &lt;&quot;2&quot;&gt;</NodeDesc>
        </Port>
    </Link>
</LinkSummary>
</Report>
