-- Removes a record that has been carried out, unless its instance has changed or renewed it since.
if revision ~= ARGV[2] then return 0 end
return removeRecord()
