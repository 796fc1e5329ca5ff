from fairgpu.zombies.traffic.days import once as once
