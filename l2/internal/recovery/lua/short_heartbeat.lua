if has('recovery1') then return NEEDS_FULL end
