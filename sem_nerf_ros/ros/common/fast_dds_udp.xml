<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <!-- Receive over UDP, even from this machine. A sender's shared memory is smaller than one image, so it overwrites what a
       busy receiver has not read yet, and only the sender could change that. The socket's buffer is ours to size. -->
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>roomy_udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>16777216</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="roomy_receiver" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList>
        <locator><udpv4/></locator>
      </defaultUnicastLocatorList>
      <listenSocketBufferSize>16777216</listenSocketBufferSize>
      <userTransports>
        <transport_id>roomy_udp</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <!-- As in fast_dds.xml. -->
  <publisher profile_name="prompt_repair" is_default_profile="true">
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeatPeriod>
    </times>
  </publisher>
</profiles>
