<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com">
  <!-- A lost message holds up its topic until the writer's next heartbeat, which by default is 3 s away. -->
  <publisher profile_name="prompt_repair" is_default_profile="true">
    <times>
      <heartbeat_period>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeat_period>
    </times>
  </publisher>
</profiles>
